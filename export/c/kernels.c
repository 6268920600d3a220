static inline float larger(float a, float b) { return a > b ? a : b; }
static inline float smaller(float a, float b) { return a < b ? a : b; }
static inline float square(float a) { return a * a; }
static inline int inside(int at, int length) { return at >= 0 && at < length; }

static inline uint8_t to_byte(float value) {
  return value >= 255.0f ? 255 : value > 0.0f ? (uint8_t)(value + 0.5f) : 0;
}

#if PATCH_SIZE
typedef struct {
  int channels, length, filters, steps, kernel, stride, dilation, padding;
} convolution;

/* What one step of a convolution reads, less its zero point and with its padding. */
static int16_t patch[PATCH_SIZE];

/* Four filters, whose weights alternate, share each load of the patch. */
static void accumulate(const int8_t *weights, const int16_t *end, int32_t *sums) {
  const int16_t *next = patch;
  int32_t a = 0, b = 0, c = 0, d = 0;
  do {
    const int32_t value = *next++;
    a += value * weights[0];
    b += value * weights[1];
    c += value * weights[2];
    d += value * weights[3];
    weights += 4;
  } while (next != end);
  sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
}

/* `in` and `out` hold step after step, each with all its channels. `zeros` has their zero points. */
static void convolve(const convolution *sizes, const uint8_t *in, uint8_t *out,
                     const int8_t *weights, const int32_t *biases, const float *scales,
                     const int32_t *zeros) {
  const int channels = sizes->channels, filters = sizes->filters;
  const int32_t in_zero = zeros[0];
  const float out_zero = (float)zeros[1];
  int32_t sums[4] = {0, 0, 0, 0};
  for (int step = 0; step < sizes->steps; step++) {
    int16_t *end = patch;
    for (int tap = 0; tap < sizes->kernel; tap++) {
      const int at = step * sizes->stride + tap * sizes->dilation - sizes->padding;
      if (inside(at, sizes->length)) {
        for (int i = 0; i < channels; i++) *end++ = (int16_t)(in[at * channels + i] - in_zero);
      } else {
        for (int i = 0; i < channels; i++) *end++ = 0;
      }
    }
    for (int i = 0; i < filters; i++) {
      if (i % 4 == 0) accumulate(weights + i * (end - patch), end, sums);
      *out++ = to_byte((float)(sums[i % 4] + biases[i]) * scales[i] + out_zero);
    }
  }
}
#endif

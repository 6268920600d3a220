/* Writes edgeda's packed frame (docs/frame.md). C99 or C++, any byte order, no allocation. */
#ifndef EDGEDA_FRAME_H
#define EDGEDA_FRAME_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A channel's name is a sensor and an axis, as EDGEDA_ACC | EDGEDA_X; 0 leaves it unnamed. */
#define EDGEDA_ACC 0x10
#define EDGEDA_GYRO 0x20
#define EDGEDA_MAG 0x30
#define EDGEDA_LINEAR_ACC 0x40
#define EDGEDA_GRAVITY 0x50
#define EDGEDA_X 1
#define EDGEDA_Y 2
#define EDGEDA_Z 3

/* Units; 0 leaves it unstated. */
#define EDGEDA_G 1
#define EDGEDA_M_PER_S2 2
#define EDGEDA_RAD_PER_S 3
#define EDGEDA_DEG_PER_S 4
#define EDGEDA_MICROTESLA 5

/* Flags. Without EDGEDA_FLOAT32, values are int16_t. */
#define EDGEDA_FLOAT32 1
#define EDGEDA_HAS_CLOCK 2
#define EDGEDA_HAS_BURST 4

/* The bytes that a frame needs, with `value_size` 2 or 4, and that it needs once wrapped. */
#define EDGEDA_FRAME_SIZE(channels, rows, value_size) \
  (24 + 6 * (uint32_t)(channels) + (uint32_t)(channels) * (rows) * (value_size))
#define EDGEDA_WRAPPED_SIZE(frame_size) ((frame_size) + ((frame_size) + 4) / 254 + 7)

typedef struct {
  uint8_t name;
  uint8_t unit;
  float scale; /* a value times this is in `unit` */
} edgeda_channel;

typedef struct {
  const edgeda_channel *channels;
  uint8_t channel_count;
  uint8_t flags;
  float rate;     /* Hz; 0 if unknown */
  uint32_t seq;   /* edgeda_pack counts it up */
  uint16_t burst; /* with EDGEDA_HAS_BURST: change it for each burst */
} edgeda_stream;

static inline uint8_t *edgeda_put_(uint8_t *out, uint32_t value, uint8_t size) {
  for (; size; size--, value >>= 8) *out++ = (uint8_t)value;
  return out;
}

static inline uint8_t *edgeda_put_float_(uint8_t *out, float value) {
  uint32_t bits;
  memcpy(&bits, &value, 4);
  return edgeda_put_(out, bits, 4);
}

static inline uint32_t edgeda_get_(const uint8_t *in, uint8_t size) {
  uint32_t value = 0;
  while (size--) value = value << 8 | in[size];
  return value;
}

static inline float edgeda_get_float_(const uint8_t *in) {
  const uint32_t bits = edgeda_get_(in, 4);
  float value;
  memcpy(&value, &bits, 4);
  return value;
}

/* Packs `rows` rows of values, row after row. `clock_us` is the time of the first.
 * Returns the frame's size, or 0 if `capacity` is too small. Over MQTT, publish it as it is. */
static inline size_t edgeda_pack(edgeda_stream *stream, uint64_t clock_us, const void *values,
                                 uint16_t rows, uint8_t *frame, size_t capacity) {
  const uint8_t is_float = stream->flags & EDGEDA_FLOAT32;
  const uint32_t count = (uint32_t)rows * stream->channel_count;
  uint8_t *out = frame;
  if (EDGEDA_FRAME_SIZE(stream->channel_count, rows, is_float ? 4u : 2u) > capacity) return 0;
  *out++ = 0xED;
  *out++ = 1;
  *out++ = stream->flags;
  *out++ = stream->channel_count;
  out = edgeda_put_(out, rows, 2);
  out = edgeda_put_(out, stream->burst, 2);
  out = edgeda_put_(out, stream->seq++, 4);
  out = edgeda_put_float_(out, stream->rate);
  out = edgeda_put_(out, (uint32_t)clock_us, 4);
  out = edgeda_put_(out, (uint32_t)(clock_us >> 32), 4);
  for (uint8_t i = 0; i < stream->channel_count; i++) {
    *out++ = stream->channels[i].name;
    *out++ = stream->channels[i].unit;
    out = edgeda_put_float_(out, stream->channels[i].scale);
  }
  for (uint32_t i = 0; i < count; i++) {
    out = is_float ? edgeda_put_float_(out, ((const float *)values)[i])
                   : edgeda_put_(out, (uint16_t)((const int16_t *)values)[i], 2);
  }
  return (size_t)(out - frame);
}

/* The CRC-32 of zlib, without a table. */
static inline uint32_t edgeda_crc32(const uint8_t *data, size_t size) {
  uint32_t crc = 0xFFFFFFFFu;
  while (size--) {
    crc ^= *data++;
    for (uint8_t bit = 0; bit < 8; bit++) crc = (crc & 1) ? (crc >> 1) ^ 0xEDB88320u : crc >> 1;
  }
  return ~crc;
}

/* For a serial line: adds the CRC, stuffs the zeros away (COBS), and puts one at each end.
 * Returns the number of bytes to write, or 0 if `capacity` is too small. */
static inline size_t edgeda_wrap(const uint8_t *frame, size_t size, uint8_t *wrapped,
                                 size_t capacity) {
  uint8_t crc[4];
  uint8_t *code = wrapped + 1;
  uint8_t *out = wrapped + 2;
  if (size == 0 || EDGEDA_WRAPPED_SIZE((uint32_t)size) > capacity) return 0;
  edgeda_put_(crc, edgeda_crc32(frame, size), 4);
  wrapped[0] = 0;
  for (size_t i = 0; i < size + 4; i++) {
    const uint8_t value = i < size ? frame[i] : crc[i - size];
    if (value) *out++ = value;
    if (!value || out - code == 255) {
      *code = (uint8_t)(out - code);
      code = out++;
    }
  }
  *code = (uint8_t)(out - code);
  *out++ = 0;
  return (size_t)(out - wrapped);
}

/* The reverse, for a byte at a time from a serial line. `*held` counts the bytes in `frame`, and
 * starts at 0. Returns the size of `frame` when a whole one has passed its CRC, and otherwise 0. */
static inline size_t edgeda_unwrap(uint8_t byte, uint8_t *frame, size_t capacity, size_t *held) {
  const size_t end = *held;
  size_t size = 0, at = 0;
  if (byte) {
    if (end < capacity) frame[(*held)++] = byte;
    return 0;
  }
  *held = 0;
  while (at < end) {
    const uint8_t code = frame[at++];
    if (code - 1u > end - at) return 0;
    for (uint8_t i = 1; i < code; i++) frame[size++] = frame[at++];
    if (code != 255 && at < end) frame[size++] = 0;
  }
  return size > 4 && edgeda_get_(frame + size - 4, 4) == edgeda_crc32(frame, size - 4) ? size - 4 : 0;
}

#endif

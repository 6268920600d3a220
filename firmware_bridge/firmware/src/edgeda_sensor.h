/* Classifies on the sensor: rows in, reports out (docs/frame.md). C99 or C++, no allocation.
 * Every window's label is sent, and a raw window whenever the budget allows. */
#ifndef EDGEDA_SENSOR_H
#define EDGEDA_SENSOR_H

#ifndef EDGEDA_MODEL_H
#error "Include edgeda_model.h first. `edgeda export --c` writes it."
#endif

#include <math.h>

#include "edgeda_frame.h"

/* Bytes an hour: an eleventh of what the bare samples would take as int16. */
#define EDGEDA_DEFAULT_BUDGET ((uint32_t)(EDGEDA_RATE * 3600 * EDGEDA_CHANNELS * 2 / 11))

#define EDGEDA_HOP_ (EDGEDA_SAMPLES > 1 ? EDGEDA_SAMPLES / 2 : 1)
#define EDGEDA_MOST_LABELS_ 32
/* Labels wait until their headers take no more than this share of the budget, or for a minute. */
#define EDGEDA_HEADER_SHARE_ 0.15f
#define EDGEDA_LONGEST_WAIT_ 60.0f
/* The first windows of an alarm go at once, as many as the gateway needs to believe it. */
#define EDGEDA_URGENT_WINDOWS_ 3
/* Charged for each message: MQTT's header and topic. */
#define EDGEDA_MESSAGE_COST_ 40
/* The budget is saved up for this many raw windows at most. */
#define EDGEDA_SAVED_WINDOWS_ 16
/* A window is this many times as likely to be sent if it is unsure, unknown or of a rare class. */
#define EDGEDA_FAVOUR_ 4.0f
#define EDGEDA_UNSURE_ 0.6f
#define EDGEDA_RARE_ (0.25f / EDGEDA_CLASSES)
/* Class shares and the usual chance of being sent are averaged over about this many windows. */
#define EDGEDA_MEMORY_ 1024

#define EDGEDA_HEADER_SIZE_ 25
#define EDGEDA_WINDOW_SIZE (EDGEDA_CHANNELS * (8 + EDGEDA_SAMPLES))
#define EDGEDA_REPORT_SIZE (EDGEDA_HEADER_SIZE_ + 4 * EDGEDA_MOST_LABELS_ + EDGEDA_WINDOW_SIZE)

enum { EDGEDA_STARTS_ = 1, EDGEDA_HAS_WINDOW_ = 2, EDGEDA_FAVOURED_ = 4 };
enum { EDGEDA_FROZEN_ = 1, EDGEDA_STOPPED_ = 2 };

typedef void (*edgeda_send)(const uint8_t *frame, size_t size);

typedef struct {
  /* The latest result, for the sketch's own use. `label` is -1 before the first. */
  int label;
  float probabilities[EDGEDA_CLASSES];
  /* The classes that are reported without delay. The model's alarm classes, unless changed. */
  uint8_t urgent[EDGEDA_CLASSES];
  /* How long other labels may wait for company, up to 255. It follows the budget, unless changed. */
  uint8_t wait_seconds;

  edgeda_send send;
  uint32_t budget, random, next_seq;
  float credit, usual_chance, shares[EDGEDA_CLASSES];
  uint16_t rows, remembered;
  uint8_t labels, flags, run, model[6];
  uint64_t first_us;
  float window[EDGEDA_CHANNELS][EDGEDA_SAMPLES];
  uint8_t report[EDGEDA_REPORT_SIZE];
} edgeda_sensor;

/* `send` publishes a frame, or wraps it for a serial line. `budget` is in bytes an hour. Labels
 * are always sent, and raw windows take what they leave of it. */
static inline void edgeda_sensor_begin(edgeda_sensor *sensor, edgeda_send send, uint32_t budget) {
  const uint8_t model[] = EDGEDA_MODEL_ID, urgent[] = EDGEDA_ALARM_CLASSES;
  const float wait = 3600.0f * (EDGEDA_HEADER_SIZE_ + EDGEDA_MESSAGE_COST_) /
                     (EDGEDA_HEADER_SHARE_ * (float)budget + 1);
  memset(sensor, 0, sizeof *sensor);
  sensor->wait_seconds = (uint8_t)(wait < EDGEDA_LONGEST_WAIT_ ? wait + 1 : EDGEDA_LONGEST_WAIT_);
  memcpy(sensor->model, model, sizeof model);
  memcpy(sensor->urgent, urgent, sizeof urgent);
  sensor->label = -1;
  sensor->send = send;
  sensor->budget = budget;
  sensor->random = 1;
  sensor->flags = EDGEDA_STARTS_;
}

static inline void edgeda_send_(edgeda_sensor *sensor, const uint8_t *frame, size_t size) {
  /* Labels may overrun a small budget, but a debt must not outlast its hour. */
  if (sensor->credit > -(float)sensor->budget) {
    sensor->credit -= (float)(size + EDGEDA_MESSAGE_COST_);
  }
  sensor->send(frame, size);
}

static inline uint8_t edgeda_byte_(float value) {
  return value < 255.0f ? (uint8_t)(value > 0.0f ? value + 0.5f : 0.0f) : 255;
}

/* A channel's lowest value and step, then a byte for each sample. */
static inline uint8_t *edgeda_put_channel_(uint8_t *out, const float *values) {
  float low = values[0], high = values[0], step;
  for (int i = 1; i < EDGEDA_SAMPLES; i++) {
    if (values[i] < low) low = values[i];
    if (values[i] > high) high = values[i];
  }
  step = (high - low) / 255;
  out = edgeda_put_float_(edgeda_put_float_(out, low), step);
  for (int i = 0; i < EDGEDA_SAMPLES; i++) {
    *out++ = step > 0.0f ? edgeda_byte_((values[i] - low) / step) : 0;
  }
  return out;
}

/* Sends the labels that wait. Call it before the board sleeps. */
static inline void edgeda_sensor_flush(edgeda_sensor *sensor) {
  uint8_t *out = sensor->report;
  if (!sensor->labels) return;
  *out++ = 0xED;
  *out++ = 2;
  *out++ = sensor->labels;
  *out++ = sensor->flags;
  out = edgeda_put_(out, EDGEDA_SIGNATURE, 4);
  memcpy(out, sensor->model, 6);
  out = edgeda_put_(out + 6, EDGEDA_HOP_, 2);
  out = edgeda_put_(out, (uint32_t)sensor->first_us, 4);
  out = edgeda_put_(out, (uint32_t)(sensor->first_us >> 32), 4);
  *out++ = edgeda_byte_(sensor->wait_seconds + EDGEDA_HOP_ / EDGEDA_RATE);
  out += 4 * sensor->labels;
  for (int c = 0; c < EDGEDA_CHANNELS && (sensor->flags & EDGEDA_HAS_WINDOW_); c++) {
    out = edgeda_put_channel_(out, sensor->window[c]);
  }
  sensor->labels = sensor->flags = 0;
  edgeda_send_(sensor, sensor->report, (size_t)(out - sensor->report));
}

/* Says that rows were lost, or that a burst is over, so that no window spans the break. */
static inline void edgeda_sensor_gap(edgeda_sensor *sensor) {
  edgeda_sensor_flush(sensor);
  sensor->rows = sensor->run = 0;
  sensor->flags = EDGEDA_STARTS_;
}

/* Why the window's label means little: no channel moved for a quarter of it, or the machine is off. */
static inline uint8_t edgeda_fault_(const edgeda_sensor *sensor) {
  const float stopped_below[] = EDGEDA_STOPPED_BELOW;
  int stopped = 1, still = 0;
  for (int i = 1; i < EDGEDA_SAMPLES && EDGEDA_SAMPLES >= 32; i++) {
    still++;
    for (int c = 0; c < EDGEDA_CHANNELS; c++) {
      if (sensor->window[c][i] != sensor->window[c][i - 1]) still = 0;
    }
    if (still >= EDGEDA_SAMPLES / 4) return EDGEDA_FROZEN_;
  }
  for (int c = 0; c < EDGEDA_CHANNELS && stopped; c++) {
    float mean = 0.0f, squares = 0.0f;
    for (int i = 0; i < EDGEDA_SAMPLES; i++) mean += sensor->window[c][i] / EDGEDA_SAMPLES;
    for (int i = 0; i < EDGEDA_SAMPLES; i++) {
      squares += (sensor->window[c][i] - mean) * (sensor->window[c][i] - mean);
    }
    stopped = sqrtf(squares / EDGEDA_SAMPLES) < stopped_below[c];
  }
  return stopped ? EDGEDA_STOPPED_ : 0;
}

/* Draws whether to send this window raw, and returns the report's flags for that. Every window has
 * a chance, which grows with the credit, so that the budget is spent evenly and never overrun. */
static inline uint8_t edgeda_choose_(edgeda_sensor *sensor, float novelty) {
  const float cost = EDGEDA_REPORT_SIZE + EDGEDA_MESSAGE_COST_, budget = (float)sensor->budget;
  const float wanted = EDGEDA_SAVED_WINDOWS_ * cost, most = wanted < budget / 2 ? wanted : budget / 2;
  /* What is saved up counts too, or some hour could hold more than its budget. */
  const float income = (budget - most) * (EDGEDA_HOP_ / EDGEDA_RATE / 3600);
  const int label = sensor->label;
  float chance;
  if (sensor->remembered < EDGEDA_MEMORY_) sensor->remembered++;
  for (int i = 0; i < EDGEDA_CLASSES; i++) {
    sensor->shares[i] += ((float)(i == label) - sensor->shares[i]) / sensor->remembered;
  }
  sensor->credit = sensor->credit + income < most ? sensor->credit + income : most;
  if (sensor->credit < cost) return 0;
  chance = 1.5f * income / cost * sensor->credit / most;
  if (sensor->probabilities[label] < EDGEDA_UNSURE_ || novelty > 1.0f ||
      sensor->shares[label] < EDGEDA_RARE_) {
    chance *= EDGEDA_FAVOUR_;
  }
  sensor->usual_chance += (chance - sensor->usual_chance) / sensor->remembered;
  sensor->random = sensor->random * 1664525u + 1013904223u;
  if ((float)(sensor->random >> 8) >= chance * 16777216.0f) return 0;
  return chance > 2 * sensor->usual_chance ? EDGEDA_HAS_WINDOW_ | EDGEDA_FAVOURED_
                                           : EDGEDA_HAS_WINDOW_;
}

static inline void edgeda_report_(edgeda_sensor *sensor, int label, uint64_t start_us) {
  const uint8_t fault = edgeda_fault_(sensor);
  uint8_t *out = sensor->report + EDGEDA_HEADER_SIZE_ + 4 * sensor->labels;
  if (!sensor->labels++) sensor->first_us = start_us;
  sensor->label = label;
  out[0] = (uint8_t)label;
  out[1] = edgeda_byte_(255 * sensor->probabilities[label]);
  out[2] = edgeda_byte_(64 * edgeda_novelty());
  out[3] = fault;
  if (!fault) sensor->flags |= edgeda_choose_(sensor, edgeda_novelty());
  if (fault || !sensor->urgent[label]) sensor->run = 0;
  else if (sensor->run <= EDGEDA_URGENT_WINDOWS_) sensor->run++;
  if ((sensor->flags & EDGEDA_HAS_WINDOW_) || sensor->labels == EDGEDA_MOST_LABELS_ ||
      (sensor->run && sensor->run <= EDGEDA_URGENT_WINDOWS_) ||
      (float)(sensor->labels * EDGEDA_HOP_) > sensor->wait_seconds * EDGEDA_RATE) {
    edgeda_sensor_flush(sensor);
  }
}

/* Takes one row: the model's channels in its order and units, EDGEDA_RATE times a second.
 * `clock_us` is when it was measured. Returns a class when the row completes a window, else -1. */
static inline int edgeda_sensor_push(edgeda_sensor *sensor, const float *row, uint64_t clock_us) {
  const uint32_t span_us = (uint32_t)((EDGEDA_SAMPLES - 1) * 1e6f / EDGEDA_RATE);
  int label;
  for (int c = 0; c < EDGEDA_CHANNELS; c++) sensor->window[c][sensor->rows] = row[c];
  if (++sensor->rows < EDGEDA_SAMPLES) return -1;
  label = edgeda_classify(sensor->window[0], sensor->probabilities);
  if (label < 0) {
    edgeda_sensor_gap(sensor);
    return -1;
  }
  edgeda_report_(sensor, label, clock_us > span_us ? clock_us - span_us : 0);
  sensor->rows = EDGEDA_SAMPLES - EDGEDA_HOP_;
  for (int c = 0; c < EDGEDA_CHANNELS; c++) {
    memmove(sensor->window[c], sensor->window[c] + EDGEDA_HOP_, sensor->rows * sizeof(float));
  }
  return label;
}

/* Takes the rows of a frame from `edgeda_pack`, finding the model's channels by name and converting
 * their units. Returns 0, and takes nothing, if the frame lacks one of them or a clock, or if its
 * rate is over 2% off the model's. */
static inline int edgeda_sensor_push_frame(edgeda_sensor *sensor, const uint8_t *frame) {
  const uint8_t codes[] = EDGEDA_CHANNEL_CODES, width = frame[3];
  const float factors[][6] = EDGEDA_UNIT_FACTORS, rate = edgeda_get_float_(frame + 12);
  const uint32_t seq = edgeda_get_(frame + 8, 4), size = frame[2] & EDGEDA_FLOAT32 ? 4 : 2;
  const uint64_t clock_us = (uint64_t)edgeda_get_(frame + 20, 4) << 32 | edgeda_get_(frame + 16, 4);
  const uint8_t *values = frame + 24 + 6 * width;
  uint32_t columns[EDGEDA_CHANNELS];
  float scales[EDGEDA_CHANNELS] = {0}, row[EDGEDA_CHANNELS];
  if (!(frame[2] & EDGEDA_HAS_CLOCK) || !(fabsf(rate / EDGEDA_RATE - 1) <= 0.02f)) return 0;
  for (uint32_t c = 0; c < EDGEDA_CHANNELS; c++) {
    for (uint32_t column = 0; column < width; column++) {
      const uint8_t *channel = frame + 24 + 6 * column;
      if ((channel[0] ? channel[0] == codes[c] : column == c) && channel[1] < 6) {
        columns[c] = column;
        scales[c] = factors[c][channel[1]] * edgeda_get_float_(channel + 2);
      }
    }
    if (scales[c] == 0.0f) return 0;
  }
  if (seq != sensor->next_seq) edgeda_sensor_gap(sensor);
  sensor->next_seq = seq + 1;
  for (uint32_t i = 0; i < edgeda_get_(frame + 4, 2); i++, values += size * width) {
    for (int c = 0; c < EDGEDA_CHANNELS; c++) {
      const uint8_t *value = values + size * columns[c];
      row[c] = scales[c] * (size == 4 ? edgeda_get_float_(value) : (int16_t)edgeda_get_(value, 2));
    }
    edgeda_sensor_push(sensor, row, clock_us + (uint64_t)((float)i * 1e6f / rate));
  }
  return 1;
}

#endif

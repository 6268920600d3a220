/* The on-sensor library as a program: sensor DEVICE BUDGET [KEY_FILE]
 * Wrapped frames come in on standard input: samples, in place of a real sensor, and pieces or whole
 * updates. What the board would send goes to standard output, and each update's outcome to
 * standard error. Time passes as the samples say. */
#include <stdio.h>
#include <stdlib.h>

#include "edgeda_model.h"
#include "edgeda_updates.h"

static edgeda_sensor sensor;
static edgeda_updates updates;

static void send(const uint8_t *frame, size_t size) {
  uint8_t wrapped[EDGEDA_WRAPPED_SIZE(EDGEDA_REPORT_SIZE)];
  fwrite(wrapped, 1, edgeda_wrap(frame, size, wrapped, sizeof wrapped), stdout);
  fflush(stdout);
}

int main(int count, char **arguments) {
  static uint8_t frame[2 * EDGEDA_UPDATE_SIZE], key[EDGEDA_KEY_SIZE];
  const uint32_t budget = (uint32_t)atol(arguments[2]);
  uint32_t now_ms = 0;
  size_t held = 0;
  int byte;
  if (count > 3 && !fread(key, sizeof key, 1, fopen(arguments[3], "rb"))) return 1;
  edgeda_sensor_begin(&sensor, send, budget ? budget : EDGEDA_DEFAULT_BUDGET);
  edgeda_updates_begin(&updates, &sensor, arguments[1], key);
  while ((byte = getchar()) != EOF) {
    const size_t size = edgeda_unwrap((uint8_t)byte, frame, sizeof frame, &held);
    edgeda_outcome outcome = EDGEDA_NOTHING;
    if (!size) continue;
    if (frame[1] == 1) {
      if (!edgeda_sensor_push_frame(&sensor, frame)) fputs("unusable\n", stderr);
      now_ms = (uint32_t)(((uint64_t)edgeda_get_(frame + 20, 4) << 32 | edgeda_get_(frame + 16, 4)) / 1000);
    } else if (frame[1] == 5) {
      uint8_t *spare = edgeda_updates_spare(&updates);
      memcpy(spare, frame, size < EDGEDA_UPDATE_SIZE ? size : EDGEDA_UPDATE_SIZE);
      outcome = edgeda_updates_install(&updates, spare, size);
    } else {
      outcome = edgeda_updates_receive(&updates, frame, size);
    }
    if (outcome) fprintf(stderr, "%d\n", outcome);
    if (count > 3) edgeda_updates_poll(&updates, now_ms);
  }
  edgeda_sensor_flush(&sensor);
  return 0;
}

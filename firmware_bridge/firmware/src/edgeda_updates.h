/* Fetches adapted weights from the gateway, and switches to them once they have passed every check
 * (docs/frame.md). C99 or C++ on a little-endian processor. HMAC-SHA256 is Mbed TLS's. */
#ifndef EDGEDA_UPDATES_H
#define EDGEDA_UPDATES_H

#include "edgeda_sensor.h"

#ifdef __cplusplus
extern "C" {
#endif
#include <mbedtls/constant_time.h>
#include <mbedtls/md.h>
#ifdef __cplusplus
}
#endif

#define EDGEDA_KEY_SIZE 32
/* With its topic, a piece fits the 256 bytes of a small MQTT library or a serial buffer. */
#define EDGEDA_PIECE_SIZE (12 + 160)
#define EDGEDA_VECTORS_ 2
#define EDGEDA_UPDATE_SIZE \
  (20 + EDGEDA_WEIGHTS_SIZE + EDGEDA_VECTORS_ * (EDGEDA_WINDOW_SIZE + 4 * EDGEDA_CLASSES) + 32)

#define EDGEDA_ASK_EVERY_MS_ 300000u
#define EDGEDA_RETRY_MS_ 2000u
#define EDGEDA_RETRIES_ 5
/* Each refusal doubles the pause before the next request, up to about five hours. */
#define EDGEDA_MOST_DOUBLINGS_ 6
/* Another processor rounds differently, which moves a probability far less than this. */
#define EDGEDA_TOLERANCE_ 0.1f

typedef enum {
  EDGEDA_NOTHING, /* no update is complete yet */
  EDGEDA_INSTALLED,
  EDGEDA_WRONG_SIZE,
  EDGEDA_NOT_AUTHENTIC, /* damaged, forged, or made for another device */
  EDGEDA_NOT_NEWER,
  EDGEDA_WRONG_LAYOUT,
  EDGEDA_FAILED_VECTORS
} edgeda_outcome;

typedef struct {
  /* The EDGEDA_UPDATE_SIZE bytes in use, or NULL. Store them, and install them again at boot. */
  const uint8_t *installed;
  uint32_t version;

  edgeda_sensor *sensor;
  const char *device;
  const uint8_t *key;
  uint32_t received, asked_ms;
  uint8_t model[6], due, retries, refusals, refusal;
  uint32_t slots[2][(EDGEDA_UPDATE_SIZE + 3) / 4];
  float window[EDGEDA_CHANNELS][EDGEDA_SAMPLES];
} edgeda_updates;

/* `device` is the id that the gateway knows, and `key` what `edgeda keys sensor` printed for it.
 * Neither is copied. */
static inline void edgeda_updates_begin(edgeda_updates *updates, edgeda_sensor *sensor,
                                        const char *device, const uint8_t *key) {
  memset(updates, 0, sizeof *updates);
  updates->sensor = sensor;
  updates->device = device;
  updates->key = key;
  updates->due = 1;
}

/* The tag of the device's id, a zero, and `data`. Returns 0 if Mbed TLS fails. */
static inline int edgeda_tag_(const edgeda_updates *updates, const uint8_t *data, size_t size,
                              uint8_t *tag) {
  const uint8_t *device = (const uint8_t *)updates->device;
  mbedtls_md_context_t context;
  int failed;
  mbedtls_md_init(&context);
  failed = mbedtls_md_setup(&context, mbedtls_md_info_from_type(MBEDTLS_MD_SHA256), 1) ||
           mbedtls_md_hmac_starts(&context, updates->key, EDGEDA_KEY_SIZE) ||
           mbedtls_md_hmac_update(&context, device, strlen(updates->device) + 1) ||
           mbedtls_md_hmac_update(&context, data, size) || mbedtls_md_hmac_finish(&context, tag);
  mbedtls_md_free(&context);
  return !failed;
}

/* Whether the weights in use give each test window's stated probabilities. */
static inline int edgeda_passes_vectors_(edgeda_updates *updates, const uint8_t *in) {
  float probabilities[EDGEDA_CLASSES];
  for (int vector = 0; vector < EDGEDA_VECTORS_; vector++) {
    for (int c = 0; c < EDGEDA_CHANNELS; c++) {
      const float low = edgeda_get_float_(in), step = edgeda_get_float_(in + 4);
      in += 8;
      for (int i = 0; i < EDGEDA_SAMPLES; i++) updates->window[c][i] = low + step * *in++;
    }
    if (edgeda_classify(updates->window[0], probabilities) < 0) return 0;
    for (int i = 0; i < EDGEDA_CLASSES; i++, in += 4) {
      if (!(fabsf(probabilities[i] - edgeda_get_float_(in)) <= EDGEDA_TOLERANCE_)) return 0;
    }
  }
  return 1;
}

/* Checks a whole update and switches to it in place, so it may lie in flash. It must be aligned to
 * four bytes and stay there. Unless the result is EDGEDA_INSTALLED, nothing has changed. */
static inline edgeda_outcome edgeda_updates_install(edgeda_updates *updates, const uint8_t *update,
                                                    size_t size) {
  const uint8_t layout[] = EDGEDA_LAYOUT;
  uint8_t tag[32];
  const void *before;
  if (size != EDGEDA_UPDATE_SIZE) return EDGEDA_WRONG_SIZE;
  if (!edgeda_tag_(updates, update, size - 32, tag) ||
      mbedtls_ct_memcmp(tag, update + size - 32, 32) || update[0] != 0xED || update[1] != 5) {
    return EDGEDA_NOT_AUTHENTIC;
  }
  if (edgeda_get_(update + 8, 4) <= updates->version) return EDGEDA_NOT_NEWER;
  if (memcmp(update + 12, layout, sizeof layout)) return EDGEDA_WRONG_LAYOUT;
  before = edgeda_use_weights(update + 20);
  if (!edgeda_passes_vectors_(updates, update + 20 + EDGEDA_WEIGHTS_SIZE)) {
    edgeda_use_weights(before);
    return EDGEDA_FAILED_VECTORS;
  }
  edgeda_sensor_flush(updates->sensor); /* Those labels are the old model's. */
  memcpy(updates->sensor->model, update + 2, 6);
  updates->version = edgeda_get_(update + 8, 4);
  updates->installed = update;
  return EDGEDA_INSTALLED;
}

/* Room for an update that is not the one in use: for one that is read back at boot, say. */
static inline uint8_t *edgeda_updates_spare(edgeda_updates *updates) {
  return (uint8_t *)updates->slots[updates->installed == (const uint8_t *)updates->slots[0]];
}

/* Takes a frame from the gateway: a message on edgeda/<device>/weights, or what was unwrapped. */
static inline edgeda_outcome edgeda_updates_receive(edgeda_updates *updates, const uint8_t *piece,
                                                    size_t size) {
  uint8_t *const spare = edgeda_updates_spare(updates);
  edgeda_outcome outcome;
  if (size <= 12 || piece[0] != 0xED || piece[1] != 4) return EDGEDA_NOTHING;
  if (memcmp(updates->model, piece + 2, 6)) { /* The gateway has moved on to another model. */
    memcpy(updates->model, piece + 2, 6);
    updates->received = 0;
  }
  size -= 12;
  if (edgeda_get_(piece + 8, 4) != updates->received) return EDGEDA_NOTHING;
  if (size > EDGEDA_UPDATE_SIZE - updates->received) return EDGEDA_NOTHING;
  memcpy(spare + updates->received, piece + 12, size);
  updates->received += (uint32_t)size;
  if (updates->received < EDGEDA_UPDATE_SIZE) {
    updates->due = 1;
    updates->retries = EDGEDA_RETRIES_;
    return EDGEDA_NOTHING;
  }
  outcome = edgeda_updates_install(updates, spare, EDGEDA_UPDATE_SIZE);
  updates->received = updates->retries = updates->due = 0;
  updates->refusal = (uint8_t)(outcome == EDGEDA_INSTALLED ? 0 : outcome);
  if (!updates->refusal) updates->refusals = 0;
  else if (updates->refusals < EDGEDA_MOST_DOUBLINGS_) updates->refusals++;
  return outcome;
}

/* Call it often, while the link is up. It asks for newer weights every five minutes, and for each
 * piece as the one before arrives. */
static inline void edgeda_updates_poll(edgeda_updates *updates, uint32_t now_ms) {
  const uint8_t layout[] = EDGEDA_LAYOUT;
  const uint32_t pause = updates->retries ? EDGEDA_RETRY_MS_
                                          : EDGEDA_ASK_EVERY_MS_ << updates->refusals;
  uint8_t request[27 + 32] = {0xED, 3}, *out = request + 2;
  if (!updates->due) {
    if (now_ms - updates->asked_ms < pause) return;
    if (updates->retries) updates->retries--;
  }
  updates->due = 0;
  updates->asked_ms = now_ms;
  memcpy(out, updates->sensor->model, 6);
  out = edgeda_put_(out + 6, updates->version, 4);
  memcpy(out, layout, sizeof layout);
  out = edgeda_put_(out + sizeof layout, updates->received, 4);
  out = edgeda_put_(out, EDGEDA_PIECE_SIZE - 12, 2);
  *out++ = updates->refusal;
  updates->refusal = 0;
  if (edgeda_tag_(updates, request, 27, out)) edgeda_send_(updates->sensor, request, 27 + 16);
}

#endif

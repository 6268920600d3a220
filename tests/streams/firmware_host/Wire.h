// A simulated MPU-6050, absent for its first half second. Channel c of row n reads 10 n - 1000 c.
// FIFO_BYTES in the environment is 512 for an MPU-6500. With STALL_AT_ROW the board stalls while it
// reads that row.
#pragma once
#include <stdlib.h>

#include <deque>
#include <vector>

#include "Arduino.h"

inline size_t setting(const char *name, size_t usual) {
  return getenv(name) ? size_t(atoi(getenv(name))) : usual;
}

static struct {
  const size_t capacity = setting("FIFO_BYTES", 1024), stall_at = setting("STALL_AT_ROW", 0);
  size_t rows_read = 0;
  uint8_t registers[128] = {};
  std::vector<uint8_t> sent;
  std::deque<uint8_t> fifo, reply;
  uint64_t next_row_us = START_US;
  int row = 0;

  void begin() { registers[0x6B] = 0x40; }
  void setClock(long) {}
  void beginTransmission(uint8_t) { sent.clear(); }
  void write(uint8_t value) { sent.push_back(value); }
  int read() { return take(reply); }

  uint8_t endTransmission(bool = true) {
    if (now_us < START_US + 500000) return 2;
    sample();
    if (sent.size() == 2) {
      const bool resets = sent[0] == 0x6A && (sent[1] & 0x04) && !(registers[0x6A] & 0x40);
      if (resets) fifo.clear();
      registers[sent[0]] = sent[1];
    }
    return 0;
  }

  uint8_t requestFrom(uint8_t, uint8_t size) {
    if (sent[0] == 0x74 && ++rows_read == stall_at) {
      delay(1800);
      sample();
    }
    if (sent[0] == 0x72) reply = {uint8_t(fifo.size() >> 8), uint8_t(fifo.size())};
    while (sent[0] == 0x74 && reply.size() < size) reply.push_back(take(fifo));
    return uint8_t(reply.size());
  }

  void sample() {
    const bool on = !(registers[0x6B] & 0x40) && (registers[0x6A] & 0x40) && registers[0x23] == 0x78;
    for (; next_row_us <= now_us; next_row_us += 1000 * (1 + registers[0x19])) {
      for (int channel = 0; on && channel < 6; channel++) {
        const uint16_t value = uint16_t(10 * row - 1000 * channel);
        fifo.insert(fifo.end(), {uint8_t(value >> 8), uint8_t(value)});
      }
      row += on;
      while (fifo.size() > capacity) fifo.pop_front();
    }
  }

  uint8_t take(std::deque<uint8_t> &bytes) {
    const uint8_t first = bytes.front();
    bytes.pop_front();
    return first;
  }
} Wire;

// Enough of a board to run a sketch on the host, on a simulated clock. Serial is standard output.
#pragma once
#include <stdint.h>
#include <stdio.h>

void setup();
void loop();

// It starts two seconds before micros() wraps.
const uint64_t START_US = (1ull << 32) - 2000000;
static uint64_t now_us = START_US;
inline uint32_t micros() { return uint32_t(now_us); }
inline uint32_t millis() { return uint32_t(now_us / 1000); }
inline void delay(uint32_t ms) { now_us += 1000ull * ms; }

static struct {
  void begin(long) {}
  void write(const uint8_t *data, size_t size) { fwrite(data, 1, size, stdout); }
  void println(const char *text) { printf("%s\r\n", text); }
} Serial;

// Twelve seconds, with a stall after five that fills a FIFO of 1,024 bytes. That is shorter than
// the silence after which the sensor is set up anew in any case.
int main() {
  setup();
  for (bool stalled = false; now_us < START_US + 12000000; now_us += 300) {
    loop();
    if (!stalled && now_us > START_US + 5000000) {
      delay(1800);
      stalled = true;
    }
  }
}

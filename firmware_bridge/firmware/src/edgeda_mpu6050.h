// An MPU-6050, or the MPU-6500 that is often sold as one, on Arduino's Wire, as frames. The sensor
// paces itself and queues rows in its FIFO, so they stay evenly spaced while the board is busy.
#ifndef EDGEDA_MPU6050_H
#define EDGEDA_MPU6050_H

#include <Arduino.h>
#include <Wire.h>

#include "edgeda_frame.h"

template <uint16_t ROWS>
class EdgedaMpu6050 {
 public:
  static const uint8_t CHANNELS = 6;
  static const size_t FRAME_SIZE = EDGEDA_FRAME_SIZE(CHANNELS, ROWS, 2);
  uint8_t frame[FRAME_SIZE];

  // `rate` is rounded to 1000 / n Hz, from 4 to 1000. `address` is 0x69 if AD0 is high.
  explicit EdgedaMpu6050(uint16_t rate, uint8_t address = 0x68)
      : address_(address), divider_(rate < 4 ? 250 : rate > 1000 ? 1 : (1000 + rate / 2) / rate) {
    for (uint8_t axis = 0; axis < 3; axis++) {
      channels_[axis] = {uint8_t(EDGEDA_ACC | (axis + 1)), EDGEDA_G, 8.0f / 32768};
      channels_[axis + 3] = {uint8_t(EDGEDA_GYRO | (axis + 1)), EDGEDA_DEG_PER_S, 1000.0f / 32768};
    }
    stream_ = {channels_, CHANNELS, EDGEDA_HAS_CLOCK, 1000.0f / divider_, 0, 0};
  }

  // False while the sensor does not answer. `poll` keeps trying.
  bool ready() const { return ready_; }

  // Call it often. Returns the size of `frame` when a new one is complete, and otherwise 0.
  size_t poll() {
    const uint32_t now = micros();
    clock_us_ += uint32_t(now - last_micros_);
    last_micros_ = now;
    if (!ready_ || clock_us_ - last_row_us_ > SILENCE_US) return restart();
    int16_t queued = queuedRows();
    if (queued < 0) return restart();
    for (; queued; queued--) {
      if (!request(FIFO_DATA, ROW_SIZE)) return restart();
      if (rows_ == 0) first_row_us_ = clock_us_ - uint32_t(queued - 1) * divider_ * 1000;
      for (uint8_t i = 0; i < CHANNELS; i++) values_[rows_][i] = int16_t(readWord());
      last_row_us_ = clock_us_;
      if (++rows_ == ROWS) {
        rows_ = 0;
        // The board may have stalled in the middle of this very loop.
        if (queuedRows() < 0) return restart();
        return edgeda_pack(&stream_, first_row_us_, values_, ROWS, frame, FRAME_SIZE);
      }
    }
    return 0;
  }

 private:
  enum Register : uint8_t {
    SAMPLE_DIVIDER = 0x19,
    FILTER = 0x1A,
    GYRO_RANGE = 0x1B,
    ACC_RANGE = 0x1C,
    ACC_FILTER = 0x1D,  // an MPU-6500's; on an MPU-6050, FILTER covers both sensors
    FIFO_SOURCES = 0x23,
    USER_CONTROL = 0x6A,
    POWER = 0x6B,
    FIFO_COUNT = 0x72,
    FIFO_DATA = 0x74,
  };
  static const uint8_t ROW_SIZE = 2 * CHANNELS;
  // Some relatives of the MPU-6050 hold 1,008 bytes, which is a whole number of rows.
  static const uint16_t FULL_FIFO = 1008;
  // No row for this long: the sensor lost power, and with it its settings.
  static const uint32_t SILENCE_US = 2000000;

  // The rows that wait, or -1 if the FIFO is out of step. One that overflows loses part of a row,
  // so from then on its count is no multiple of a row, whether it holds 512 bytes or 1,024.
  int16_t queuedRows() {
    // A count can also catch a row that is half written, but not twice running.
    for (uint8_t attempt = 0; attempt < 2; attempt++) {
      if (!request(FIFO_COUNT, 2)) return -1;
      const uint16_t bytes = readWord();
      if (bytes < FULL_FIFO && bytes % ROW_SIZE == 0) return int16_t(bytes / ROW_SIZE);
    }
    return -1;
  }

  size_t restart() {
    // Skipping a number tells the gateway that rows are missing.
    if (ready_) stream_.seq++;
    rows_ = 0;
    last_row_us_ = clock_us_;
    ready_ = set(POWER, 0x01)  // awake, on the gyroscope's clock
             && set(SAMPLE_DIVIDER, divider_ - 1) && set(FILTER, filter())
             && set(ACC_FILTER, filter())
             && set(GYRO_RANGE, 0x10)     // 1000 degrees a second
             && set(ACC_RANGE, 0x10)      // 8 g
             && set(FIFO_SOURCES, 0x78)   // accelerometer and gyroscope
             && set(USER_CONTROL, 0x00) && set(USER_CONTROL, 0x04)  // FIFO off, then emptied
             && set(USER_CONTROL, 0x40);                            // FIFO on
    return 0;
  }

  // The widest of the low-pass filters (184, 94, 44, 21, 10, 5 Hz) that is under half the rate.
  uint8_t filter() const {
    const uint8_t limits[] = {2, 5, 11, 23, 50};
    uint8_t setting = 1;
    for (uint8_t limit : limits) setting += divider_ > limit;
    return setting;
  }

  bool set(Register target, uint8_t value) {
    Wire.beginTransmission(address_);
    Wire.write(uint8_t(target));
    Wire.write(value);
    return Wire.endTransmission() == 0;
  }

  bool request(Register source, uint8_t size) {
    Wire.beginTransmission(address_);
    Wire.write(uint8_t(source));
    return Wire.endTransmission(false) == 0 && Wire.requestFrom(address_, size) == size;
  }

  static uint16_t readWord() {
    const uint16_t high = uint16_t(Wire.read());
    return uint16_t(high << 8 | uint16_t(Wire.read()));
  }

  const uint8_t address_;
  const uint8_t divider_;
  edgeda_channel channels_[CHANNELS];
  edgeda_stream stream_;
  int16_t values_[ROWS][CHANNELS];
  uint16_t rows_ = 0;
  bool ready_ = false;
  uint32_t last_micros_ = 0;
  uint64_t clock_us_ = 0, first_row_us_ = 0, last_row_us_ = 0;
};

#endif

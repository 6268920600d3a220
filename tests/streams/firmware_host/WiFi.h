// The parts of the ESP32 core that the sketches name.
#pragma once
#include "Arduino.h"

enum { WIFI_STA, WL_CONNECTED };

struct Client {
  const char *ca = nullptr;
  void stop() {}
};
struct WiFiClient : Client {};

static struct {
  void mode(int) {}
  void setSleep(bool) {}
  void begin(const char *, const char *) {}
  int status() { return WL_CONNECTED; }
} WiFi;

static struct {
  uint64_t getEfuseMac() { return 0x0F0E0D0C0B0Aull; }
} ESP;

// Writes each message to standard output, wrapped as for a serial line, and how it logs in as text.
// Once subscribed, it receives the wrapped frames on standard input.
#pragma once
#include "WiFi.h"
#include "edgeda_frame.h"

enum { MQTT_CONNECT_BAD_CREDENTIALS = 4, MQTT_CONNECT_UNAUTHORIZED };

struct PubSubClient {
  typedef void (*Callback)(char *, uint8_t *, unsigned);
  bool connected = false, subscribed = false;
  Client *client = nullptr;
  Callback callback = nullptr;
  uint16_t port = 0;

  void setClient(Client &given) { client = &given; }
  void setServer(const char *, uint16_t given) { port = given; }
  void setCallback(Callback given) { callback = given; }
  int state() { return 0; }
  bool beginPublish(const char *, unsigned, bool) { return connected; }
  int endPublish() { return 1; }

  bool connect(const char *, const char *user, const char *password) {
    printf("login|%d|%s|%s|%s|\n", port, client->ca ? "tls" : "plain", user, password);
    return connected = true;
  }

  bool subscribe(const char *topic) {
    printf("subscribe|%s|\n", topic);
    return subscribed = true;
  }

  bool loop() {
    uint8_t frame[256];
    size_t held = 0, size = 0;
    for (int byte; subscribed && !size && (byte = getchar()) != EOF;) {
      size = edgeda_unwrap(uint8_t(byte), frame, sizeof frame, &held);
    }
    if (size) callback(nullptr, frame, unsigned(size));
    return connected;
  }

  size_t write(const uint8_t *frame, size_t size) {
    uint8_t wrapped[4096];
    Serial.write(wrapped, edgeda_wrap(frame, size, wrapped, sizeof wrapped));
    return size;
  }
};

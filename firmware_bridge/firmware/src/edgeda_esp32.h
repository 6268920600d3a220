// An ESP32's link to the broker of examples/mosquitto: Wi-Fi, TLS, and its id as its user name.
// It needs the PubSubClient library.
#ifndef EDGEDA_ESP32_H
#define EDGEDA_ESP32_H

#include <PubSubClient.h>
#include <WiFi.h>
#include <WiFiClientSecure.h>

struct EdgedaNetwork {
  const char *wifi_name, *wifi_password;
  const char *broker;  // the name in its certificate
  uint16_t port;
  const char *password;  // from `mosquitto_passwd`, for the user named as the device
  const char *ca;        // the text of ca.pem; nullptr for a broker without TLS
};

class EdgedaEsp32 {
 public:
  typedef void (*Receiver)(char *topic, uint8_t *payload, unsigned size);
  char device[20];  // `esp32-` and the MAC address

  // `receiver`, if given, gets the messages on edgeda/<device>/weights.
  void begin(const EdgedaNetwork &network, Receiver receiver = nullptr) {
    const uint64_t mac = ESP.getEfuseMac();
    int length = snprintf(device, sizeof device, "esp32-");
    for (int shift = 0; shift < 48; shift += 8) {
      length += snprintf(device + length, sizeof device - length, "%02x", unsigned(mac >> shift & 255));
    }
    snprintf(samples_, sizeof samples_, "edgeda/%s/samples", device);
    snprintf(weights_, sizeof weights_, "edgeda/%s/weights", device);
    Serial.println(samples_);
    WiFi.mode(WIFI_STA);
    WiFi.setSleep(false);  // modem sleep delays messages for longer than the sensor's FIFO lasts
    WiFi.begin(network.wifi_name, network.wifi_password);
    if (network.ca) secure_.setCACert(network.ca);
    client_ = network.ca ? static_cast<Client *>(&secure_) : &plain_;
    password_ = network.password;
    receives_ = receiver != nullptr;
    mqtt_.setClient(*client_);
    mqtt_.setServer(network.broker, network.port);
    mqtt_.setCallback(receiver);
  }

  // Call it often. It connects when it has to, and returns whether the link is up.
  bool poll() {
    if (mqtt_.loop()) return true;
    if (WiFi.status() != WL_CONNECTED || millis() - last_try_ < RETRY_MS) return false;
    const bool connected = mqtt_.connect(device, device, password_);
    last_try_ = millis();
    if (connected && receives_) mqtt_.subscribe(weights_);
    if (connected) return true;
    const int state = mqtt_.state();
    Serial.println(state == MQTT_CONNECT_BAD_CREDENTIALS || state == MQTT_CONNECT_UNAUTHORIZED
                       ? "The broker refuses this device's id or password."
                       : "No broker. Check its name, its port and the CA certificate.");
    return false;
  }

  // Publishing in parts gets round the library's limit of 256 bytes a message.
  void publish(const uint8_t *frame, size_t size) {
    if (!size || !mqtt_.beginPublish(samples_, size, false)) return;
    // After half a message, the broker could not tell where the next one starts.
    if (mqtt_.write(frame, size) != size) client_->stop();
    mqtt_.endPublish();
  }

 private:
  static const uint32_t RETRY_MS = 2000;
  WiFiClient plain_;
  WiFiClientSecure secure_;
  Client *client_ = nullptr;
  PubSubClient mqtt_;
  const char *password_ = nullptr;
  char samples_[48], weights_[48];
  bool receives_ = false;
  uint32_t last_try_ = 0;
};

#endif

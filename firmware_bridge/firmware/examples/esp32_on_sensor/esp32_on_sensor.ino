// Classifies an MPU-6050 on an ESP32, sends the labels, and takes adapted weights back.
// Wire it as for esp32_mqtt_mpu6050, and run: edgeda export RUN --c <this sketch's folder>
#include "edgeda_model.h"

#include <Preferences.h>
#include <edgeda_esp32.h>
#include <edgeda_mpu6050.h>
#include <edgeda_updates.h>

const EdgedaNetwork NETWORK = {
    "your network", "its password",
    "gateway.local", 8883,
    "the password of this device",
    R"(-----BEGIN CERTIFICATE-----
the lines of ca.pem
-----END CERTIFICATE-----)",
};
// For updates, paste what `edgeda keys sensor` prints for this device. Left as zeros, they are off.
const uint8_t KEY[EDGEDA_KEY_SIZE] = {0};
const uint32_t BUDGET = EDGEDA_DEFAULT_BUDGET;  // bytes an hour

EdgedaMpu6050<16> mpu(uint16_t(EDGEDA_RATE + 0.5f));
EdgedaEsp32 board;
Preferences storage;
edgeda_sensor sensor;
edgeda_updates updates;
bool updatesOn = false;

void publishFrame(const uint8_t *frame, size_t size) { board.publish(frame, size); }

void receivePiece(char *, uint8_t *piece, unsigned size) {
  if (edgeda_updates_receive(&updates, piece, size) != EDGEDA_INSTALLED) return;
  // The stored copy also carries the version, without which an old update could be replayed.
  if (storage.putBytes("update", updates.installed, EDGEDA_UPDATE_SIZE) != EDGEDA_UPDATE_SIZE) {
    Serial.println("The new weights are in use but not stored. Enlarge the nvs partition.");
  }
}

void setup() {
  Serial.begin(115200);
  Wire.begin();
  Wire.setClock(400000);
  for (uint8_t part : KEY) updatesOn |= part != 0;
  board.begin(NETWORK, updatesOn ? receivePiece : nullptr);
  edgeda_sensor_begin(&sensor, publishFrame, BUDGET);
  edgeda_updates_begin(&updates, &sensor, board.device, KEY);
  if (updatesOn && storage.begin("edgeda")) {
    uint8_t *stored = edgeda_updates_spare(&updates);
    edgeda_updates_install(&updates, stored, storage.getBytes("update", stored, EDGEDA_UPDATE_SIZE));
  }
}

void loop() {
  if (board.poll() && updatesOn) edgeda_updates_poll(&updates, millis());
  if (mpu.poll() && !edgeda_sensor_push_frame(&sensor, mpu.frame)) {
    Serial.println("The MPU-6050 cannot give this model's channels, units or rate.");
  }
  if (!mpu.ready()) Serial.println("The MPU-6050 does not answer. Check its wiring.");
  delay(mpu.ready() ? 1 : 1000);
}

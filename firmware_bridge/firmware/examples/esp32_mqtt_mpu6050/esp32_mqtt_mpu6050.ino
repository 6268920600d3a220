// An MPU-6050 to `edgeda serve --mqtt`, from an ESP32. It needs the PubSubClient library.
// Wire 3V3, GND, SDA (21) and SCL (22). The device's id, and its user name on the broker, is
// `esp32-` and its MAC address. It prints that as it starts.
#include <edgeda_esp32.h>
#include <edgeda_mpu6050.h>

const EdgedaNetwork NETWORK = {
    "your network", "its password",
    "gateway.local", 8883,
    "the password of this device",
    R"(-----BEGIN CERTIFICATE-----
the lines of ca.pem
-----END CERTIFICATE-----)",
};
const uint16_t RATE = 50;  // Hz, up to 1000
const uint16_t ROWS = 32;  // in a message

EdgedaMpu6050<ROWS> mpu(RATE);
EdgedaEsp32 board;

void setup() {
  Serial.begin(115200);
  Wire.begin();
  Wire.setClock(400000);
  board.begin(NETWORK);
}

void loop() {
  board.poll();
  board.publish(mpu.frame, mpu.poll());
  if (!mpu.ready()) Serial.println("The MPU-6050 does not answer. Check its wiring.");
  delay(mpu.ready() ? 1 : 1000);
}

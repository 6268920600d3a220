"""Home Assistant's MQTT discovery: one retained message that describes a device's topics."""

import hashlib
import re
from collections.abc import Collection

import msgspec


class Discovery:
    def __init__(self, gateway: str) -> None:
        self._status_topic = f"edgeda/gateway/{gateway}/status"

    def topic(self, device: str) -> str:
        return f"homeassistant/device/{_identifier(device)}/config"

    def payload(self, device: str, alarms: Collection[str]) -> bytes:
        identifier, root = _identifier(device), f"edgeda/{device}"
        entities: dict[str, dict[str, object]] = {
            "state": {"platform": "sensor", "name": "State", "state_topic": f"{root}/state"},
            "event": {
                "platform": "sensor",
                "name": "Last event",
                "state_topic": f"{root}/event",
                "value_template": "{{ value_json.kind }}",
                "json_attributes_topic": f"{root}/event",
                "force_update": True,
            },
        }
        if alarms:
            # A JSON list is a template's list too, so that a class's name stays text.
            names = msgspec.json.encode(sorted(alarms)).decode()
            entities["alarm"] = {
                "platform": "binary_sensor",
                "name": "Alarm",
                "device_class": "problem",
                "state_topic": f"{root}/state",
                "value_template": f"{{{{ 'ON' if value in {names} else 'OFF' }}}}",
            }
        for key, entity in entities.items():
            entity["unique_id"] = f"{identifier}_{key}"
        return msgspec.json.encode(
            {
                "device": {"identifiers": [identifier], "name": device, "manufacturer": "edgeda"},
                "origin": {"name": "edgeda"},
                "availability": [{"topic": self._status_topic}, {"topic": f"{root}/availability"}],
                "availability_mode": "all",
                "qos": 1,
                "components": entities,
            }
        )


def _identifier(device: str) -> str:
    """Only a few characters are allowed, so a digest keeps ids such as `a.b` and `a b` apart."""
    digest = hashlib.sha256(device.encode()).hexdigest()[:12]
    return f"edgeda_{re.sub(r'[^A-Za-z0-9_-]', '_', device)[:40]}_{digest}"

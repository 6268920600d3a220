"""Home Assistant's MQTT discovery: one retained message that describes a device's topics."""

import hashlib
import re

import msgspec

from edgeda.core.signal import Signal

TRENDED = {"rms": "RMS", "velocity": "velocity", "kurtosis": "kurtosis"}


class Discovery:
    def __init__(self, gateway: str) -> None:
        self._status_topic = f"edgeda/gateway/{gateway}/status"

    def topic(self, device: str) -> str:
        return f"homeassistant/device/{_identifier(device)}/config"

    def payload(self, device: str, alarms: bool, watched: Signal | None) -> bytes:
        """`watched` is the signal of a machine's baseline."""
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
            entities["alarm"] = {
                "platform": "binary_sensor",
                "name": "Alarm",
                "device_class": "problem",
                "state_topic": f"{root}/alarm",
                "value_template": "{{ 'OFF' if value_json.level == 'none' else 'ON' }}",
                "json_attributes_topic": f"{root}/alarm",
                # An alarm stands while its device is silent.
                "availability": [{"topic": self._status_topic}],
            }
        if watched:
            entities |= _health_entities(f"{root}/health", watched)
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


def _health_entities(topic: str, signal: Signal) -> dict[str, dict[str, object]]:
    figures: dict[str, tuple[str, str, str | None]] = {"score": ("Health score", "score", None)}
    for number, channel in enumerate(signal.channels):
        # A JSON string is a template's string too, so that a channel's name stays text.
        path = f"trend[{msgspec.json.encode(channel).decode()}]"
        units = {"rms": signal.units[number] if signal.units else None, "velocity": "mm/s"}
        for key, title in TRENDED.items():
            figures[f"{key}_{number}"] = (f"{channel} {title}", f"{path}.{key}", units.get(key))
    return {
        key: {
            "platform": "sensor",
            "name": name,
            "state_topic": topic,
            "value_template": f"{{{{ value_json.{path} }}}}",
            "state_class": "measurement",
            **({"unit_of_measurement": unit} if unit else {}),
        }
        for key, (name, path, unit) in figures.items()
    }


def _identifier(device: str) -> str:
    """Only a few characters are allowed, so a digest keeps ids such as `a.b` and `a b` apart."""
    digest = hashlib.sha256(device.encode()).hexdigest()[:12]
    return f"edgeda_{re.sub(r'[^A-Za-z0-9_-]', '_', device)[:40]}_{digest}"

"""Recording files as people have them. Each reader loads its library only when it is needed."""

from edgeda.firmware_bridge.files.options import ReadOptions
from edgeda.firmware_bridge.files.reader import Recordings, read_recordings
from edgeda.firmware_bridge.files.recording import Recording

__all__ = ["ReadOptions", "Recording", "Recordings", "read_recordings"]

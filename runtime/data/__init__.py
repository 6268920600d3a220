"""DATA as every command takes it: a recording, a folder of them, or windows in an npz."""

from edgeda.firmware_bridge.files import ReadOptions
from edgeda.runtime.data.history import TimedSamples
from edgeda.runtime.data.loading import as_labeled, as_windows, load_labeled, load_windows
from edgeda.runtime.data.stored import save_windows
from edgeda.runtime.data.window_reader import NoLabelsError

__all__ = [
    "NoLabelsError",
    "ReadOptions",
    "TimedSamples",
    "as_labeled",
    "as_windows",
    "load_labeled",
    "load_windows",
    "save_windows",
]

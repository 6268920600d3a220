"""The hot path: devices, inference, debouncing and publishing."""

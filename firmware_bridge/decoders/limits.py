"""The most that a stream may send. Each is far above real use."""

MAX_MESSAGE = 4 << 20
MAX_LINE = 64 << 10
MAX_SERIAL_FRAME = 256 << 10
MAX_NESTING = 32
MAX_CHANNELS = 64
MAX_VALUES = 2 << 20
MAX_PACKETS = 1 << 17
MAX_NAME = 128

"""Reading transports in tests."""

import numpy as np

from edgeda.firmware_bridge.transports import Arrivals, wait
from support.broker import until


class Reader:
    """Drives a transport as the gateway does, and keeps all that it gave."""

    def __init__(self, transport):
        self.transport = transport
        self.beside = []  # other readers, which go on while this one is waited for
        self.got = Arrivals()

    def until(self, condition):
        def step():
            for _ in range(50):
                readers = [self, *self.beside]
                wait([reader.transport for reader in readers], 0.002)
                for reader in readers:
                    batch = reader.transport.read()
                    reader.got.samples += batch.samples
                    reader.got.rejected += batch.rejected
                if condition():
                    return True
            return False

        until(step)
        return self.got

    def until_connected(self):
        self.until(lambda: self.transport.connected)
        return self

    def until_rows(self, count):
        self.until(lambda: sum(len(samples.values) for samples in self.got.samples) >= count)
        return rows_of(self.got.samples)


def rows_of(samples):
    return np.concatenate([part.values for part in samples])

"""A model as C99 for a microcontroller, generated from its int8 graph."""

from edgeda.export.c.files import CExport, add_sensor_weights, check_c_free, export_c

__all__ = ["CExport", "add_sensor_weights", "check_c_free", "export_c"]

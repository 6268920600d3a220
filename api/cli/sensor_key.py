"""`edgeda keys sensor`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def sensor(
    device: Annotated[str, typer.Argument(help="The device's id, as `edgeda status` shows it.")],
    update_key: Annotated[
        Path,
        typer.Option(metavar="FILE", help="The secret for `edgeda serve`. It is made if missing."),
    ],
) -> None:
    """Print the key with which one sensor checks its weight updates, as a line of C."""
    from edgeda.firmware_bridge.updates import UpdateKey

    if update_key.exists():
        key = UpdateKey.load(update_key)
    else:
        key = UpdateKey.create(update_key)
        print(f"Made {update_key}. Keep it secret, and give it to `edgeda serve`.", file=sys.stderr)
    values = ", ".join(f"0x{byte:02x}" for byte in key.for_device(device))
    print(f"const uint8_t KEY[EDGEDA_KEY_SIZE] = {{{values}}};")

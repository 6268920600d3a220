"""The one renderer of tables for a terminal."""

from collections.abc import Iterable, Sequence


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns, or "" for no rows. Numbers are set right, and floats get three decimals.

    Devices and files choose some of this text, so none of it reaches the terminal as a control
    code.
    """
    body = list(rows)
    if not body:
        return ""
    cells = [[_text(cell) for cell in row] for row in (heading, *body)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    specs = [
        f"{'>' if isinstance(cell, int | float) else '<'}{width}"
        for cell, width in zip(body[0], widths, strict=True)
    ]
    return "\n".join("  ".join(map(format, row, specs)).rstrip() for row in cells)


def _text(cell: object) -> str:
    text = f"{cell:.3f}" if isinstance(cell, float) else str(cell)
    return "".join(character if character.isprintable() else " " for character in text)

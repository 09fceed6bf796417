"""Plain-text layout for results that hold users' labels and words."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def aligned(rows: Sequence[Sequence[str]], alignments: str = "") -> str:
    """Lay out cells in columns, to the left, or as `alignments` has it with a < or > for each."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    alignments = alignments or "<" * len(widths)
    layout = "  ".join(f"{{:{side}{w}}}" for side, w in zip(alignments, widths, strict=True))
    return "\n".join(layout.format(*row).rstrip() for row in cells)

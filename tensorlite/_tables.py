"""Plain-text tables, for the tools that show what a program did."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence


def duration(microseconds: float, unit: str | None = None) -> str:
    unit = unit or ("s" if microseconds >= 1e6 else "ms" if microseconds >= 1e3 else "us")
    return f"{microseconds / {'us': 1, 'ms': 1e3, 's': 1e6}[unit]:.3f}{unit}"


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.2f} {'KMGT'[power - 1]}B" if power else f"{count} B"


def one_line(text: str, width: int | None = None) -> str:
    """Line breaks and terminal codes are spelled out, so that a name cannot pass for anything else."""
    text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return text if width is None or len(text) <= width else text[: max(width - 3, 0)] + "..."


def table(titles: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[str]) -> str:
    """Columns are aligned to the right, but for those whose titles are in ``left``."""
    cells = [titles, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    cells.insert(1, ["-" * width for width in widths])
    aligns = [str.ljust if title in left else str.rjust for title in titles]
    lines = ("  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths)) for row in cells)
    return "\n".join(line.rstrip() for line in lines)

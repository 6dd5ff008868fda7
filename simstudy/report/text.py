"""Text for matplotlib, and the room that it takes."""

import textwrap
from collections.abc import Iterable

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import Formatter

FONT_SIZE = 8.5
CHARACTER, LINE = 0.069, 0.15  # inches taken by text of that size


def literal(text: object, width: int | None = None, lines: int = 3) -> str:
    """Text that matplotlib shows as it is written, folded into at most `lines` lines of `width` characters."""
    printable = "".join(each if each.isprintable() else " " for each in str(text))
    words = " ".join(printable.split())
    if width:
        words = _folded(words, width, lines)
    return words.replace("$", r"\$")


def _folded(words: str, width: int, lines: int) -> str:
    """Too long a text loses the middle of its last line, because the end often tells one label from the next."""
    folded = textwrap.wrap(words, width)
    if len(folded) > lines:
        rest = " ".join(folded[lines - 1 :])
        folded[lines - 1 :] = [rest[: width // 2] + "…" + rest[-((width - 1) // 2) :]]
    return "\n".join(folded)


class PlainTicks(Formatter):
    """Numbers as short plain text, which draws many times faster than mathtext."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: list[float]) -> list[str]:
        in_powers = any(value and not 0.99e-4 <= abs(value) < 1e6 for value in values)
        return [_number(value, in_powers).replace("-", "−") for value in values]


def _number(value: float, in_powers: bool) -> str:
    digits, exponent = f"{value:.5e}".split("e")
    if in_powers and int(exponent):
        return f"{float(digits):g}e{int(exponent)}"
    return f"{value + 0:.6g}"  # adding 0 turns -0.0 into 0.0


def tick_labels(axis: Axis) -> dict[float, str]:
    """The labels of the ticks that are in view, by their place."""
    low, high = np.sort(axis.get_view_interval())
    ticks = list(axis.get_majorticklocs())
    labels = axis.get_major_formatter().format_ticks(ticks)
    return {tick: label for tick, label in zip(ticks, labels, strict=True) if low <= tick <= high}


def longest_line(texts: Iterable[str]) -> int:
    return max((len(line) for text in texts for line in text.splitlines()), default=0)


def most_lines(texts: Iterable[str]) -> int:
    return max((len(text.splitlines()) for text in texts), default=0)

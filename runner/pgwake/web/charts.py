"""The geometry of the charts. Widths are percentages, so that a chart fits any screen and its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pgwake.web.times import Clock

HEIGHT = 132  # pixels
_THINNEST = 3  # pixels, so that one failure among thousands of runs still shows

Labels = list[tuple[float, str]]
"""Texts along an axis, each with its place."""


@dataclass(frozen=True)
class Column:
    title: str
    parts: Sequence[tuple[str, float]]
    """From the bottom up: each part's tone and amount."""
    link: str | None = None


@dataclass(frozen=True)
class Bar:
    title: str
    x: float
    width: float
    parts: list[tuple[str, float, float]]
    """Each part's tone, top and height."""
    link: str | None


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    levels: Labels
    ticks: Labels
    height: int = HEIGHT


def _round_up(amount: float) -> float:
    power = 10.0 ** math.floor(math.log10(amount))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= amount)


def columns(data: Sequence[Column], ticks: Labels, words: Callable[[float], str], least: float = 2) -> Chart:
    """Stacked columns. The scale reaches at least to `least`, and `words` labels it."""
    top = _round_up(max([least, *(sum(amount for _, amount in column.parts) for column in data)]))
    step = 100 / max(len(data), 1)
    bars = []
    for place, column in enumerate(data):
        parts, y = [], float(HEIGHT)
        for tone, amount in column.parts:
            if amount > 0:
                height = max(amount / top * HEIGHT, _THINNEST)
                y -= height
                parts.append((tone, round(y, 1), round(height, 1)))
        if parts:
            bars.append(Bar(column.title, round((place + 0.12) * step, 3), round(0.76 * step, 3), parts, column.link))
    return Chart(bars, [(HEIGHT * (1 - share), words(top * share)) for share in (0, 0.5, 1)], ticks)


def whole(amount: float) -> str:
    size, suffix = next(pair for pair in ((1e6, "M"), (1e3, "k"), (1, "")) if amount >= pair[0] or pair[0] == 1)
    return f"{amount / size:g}{suffix}"


@dataclass(frozen=True)
class Axis:
    """A stretch of time, from left to right."""

    start: datetime
    length: timedelta

    def place(self, time: datetime) -> float:
        return round(min(max((time - self.start) / self.length, 0), 1) * 100, 3)

    def ticks(self, clock: Clock) -> Labels:
        """Every third hour of a day, or each midnight of a week, on the reader's clock."""
        quarter = timedelta(minutes=15)  # every zone's offset is a multiple of this
        first = self.start.replace(minute=0, second=0, microsecond=0)
        is_day = self.length <= timedelta(days=2)
        ticks = []
        for time in (first + quarter * step for step in range(self.length // quarter + 4)):
            local = clock.local(time)
            if local and local.minute == 0 and local.hour % (3 if is_day else 24) == 0 and 2 < self.place(time) < 98:
                ticks.append((self.place(time), f"{local:%H:%M}" if is_day else f"{local:%a} {local.day}"))
        return ticks

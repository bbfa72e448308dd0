"""Small SVG charts for the report. Their colours come from the page's style sheet."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT = 540, 270
LEFT, RIGHT, TOP, BOTTOM = 78, WIDTH - 24, 18, HEIGHT - 44


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    label: Callable[[float], str] = "{:g}".format
    log: bool = False

    def share(self, value: float) -> float:
        """How far along it a value lies, from 0 to 1."""
        value = min(max(value, self.low), self.high)
        if self.high <= self.low:
            return 0.5
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self) -> list[float]:
        if self.high <= self.low:
            return [self.low]
        if self.log:
            return [
                10.0**n for n in range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            ]
        rough = (self.high - self.low) / 6
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


class Chart:
    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y = x, y
        self._parts: list[str] = []
        for tick in y.ticks():
            self.line([(x.low, tick), (x.high, tick)], "grid")
            self._text(LEFT - 6, self._down(tick) + 4, y.label(tick), "end")
        for tick in x.ticks():
            self._text(self._across(tick), BOTTOM + 16, x.label(tick))
        self._text((LEFT + RIGHT) / 2, HEIGHT - 6, x.title)
        self._text(-(TOP + BOTTOM) / 2, 11, y.title, more=' transform="rotate(-90)"')

    def _across(self, x: float) -> float:
        return LEFT + (RIGHT - LEFT) * self.x.share(x)

    def _down(self, y: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * self.y.share(y)

    def _text(self, left: float, top: float, text: str, anchor: str = "middle", more: str = "") -> None:
        self._parts.append(
            f'<text x="{left:.1f}" y="{top:.1f}" text-anchor="{anchor}"{more}>{escape(text)}</text>'
        )

    def label(self, x: float, y: float, text: str, anchor: str = "middle") -> None:
        self._text(self._across(x), self._down(y) - 5, text, anchor)

    def line(self, points: Sequence[tuple[float, float]], kind: str) -> None:
        path = " ".join(f"{self._across(x):.1f},{self._down(y):.1f}" for x, y in points)
        self._parts.append(f'<polyline class="{kind}" points="{path}"/>')

    def bar(self, start: float, stop: float, y: float, tip: str, kind: str = "a") -> None:
        left, top = self._across(start), self._down(y)
        width = max(self._across(stop) - left - 0.6, 0.6)
        box = f'x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" height="{BOTTOM - top:.1f}"'
        self._parts.append(f'<rect class="{kind}" {box}><title>{escape(tip)}</title></rect>')

    def dot(self, x: float, y: float, radius: float, tip: str, kind: str = "a") -> None:
        place = f'cx="{self._across(x):.1f}" cy="{self._down(y):.1f}" r="{radius:.1f}"'
        self._parts.append(f'<circle class="{kind}" {place}><title>{escape(tip)}</title></circle>')

    def svg(self) -> str:
        name = escape(f"{self.y.title} by {self.x.title}")
        return (
            f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{name}">{"".join(self._parts)}</svg>'
        )

"""Finds the kernel variants that are fastest on a device.

One build tries the n-th candidate of every choice at once, since each choice is charged only the steps that
it shaped. A build is timed in turn with the one that it must beat, so a drifting clock favours neither.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from edgewright.ir import Array
from edgewright.kernels.choices import Choices
from edgewright.progress import Progress

if TYPE_CHECKING:
    from edgewright.devices.remote import RemoteSession

# First where the chains of fused layers end; then everything inside them.
PHASES = (("cuts",), ("",))
MOST_CANDIDATES = 6
WORTH_HAVING = 0.98  # of the default's time
_ROUNDS = 5

Open = Callable[[Choices], AbstractContextManager["RemoteSession"]]


@dataclass(frozen=True)
class _Win:
    ratio: float
    picks: Mapping[str, str]  # the key's label; and those of the keys that only exist beside that label


def search(open_build: Open, seconds: float, progress: Progress) -> tuple[dict[str, str], float, float]:
    """The winners, and the median milliseconds without and with them. `seconds` is for each comparison."""
    winners: dict[str, str] = {}
    for number, trying in enumerate(PHASES):
        with open_build(Choices(winners)) as default:
            best: dict[str, _Win] = {}
            seen = set(_picks(default).items())
            for trial in range(1, MOST_CANDIDATES):
                progress(
                    "Timing kernel variants", number * MOST_CANDIDATES + trial, len(PHASES) * MOST_CANDIDATES
                )
                with open_build(Choices(winners, trial, trying)) as variant:
                    if seen >= (picks := set(_picks(variant).items())):
                        break
                    seen |= picks
                    for key, win in _wins(default, variant, seconds):
                        best[key] = min(best.get(key, win), win, key=lambda one: one.ratio)
            settled = {key: label for key, label in _picks(default).items() if key.startswith(trying)}
            if best:  # the luckiest of many timings flatters, so each must win once more
                with open_build(Choices(winners | _merged(best))) as variant:
                    settled |= _merged(dict(_wins(default, variant, seconds)))
            winners = winners | settled
    progress("Timing the winners", 0, 0)
    with open_build(Choices()) as default, open_build(Choices(winners)) as tuned:
        defaults = _picks(default)
        changed = {key: label for key, label in _picks(tuned).items() if defaults.get(key) != label}
        rounds = [
            [np.median(one.time(seconds=seconds / _ROUNDS).ms) for one in (default, tuned)]
            for _ in range(_ROUNDS)
        ]
    before, after = np.min(rounds, axis=0).tolist()
    return (changed, before, after) if changed and after < before else ({}, before, before)


def _picks(session: RemoteSession) -> dict[str, str]:
    return {key: label for step in session.package.steps for key, label in step["choices"]}


def _merged(wins: Mapping[str, _Win]) -> dict[str, str]:
    return {key: label for win in wins.values() for key, label in win.picks.items()}


def _wins(default: RemoteSession, variant: RemoteSession, seconds: float) -> Iterator[tuple[str, _Win]]:
    """The choices that the variant made otherwise, and to its gain."""
    runs = int(np.clip(seconds / _ROUNDS * 1e3 / default.time_steps(2).sum(axis=1).min(), 3, 2000))
    rounds = [[np.median(one.time_steps(runs), axis=0) for one in (default, variant)] for _ in range(_ROUNDS)]
    before, after = (
        _costs(session, np.min([pair[side] for pair in rounds], axis=0))
        for side, session in enumerate((default, variant))
    )
    old, new = _picks(default), _picks(variant)
    for key, label in new.items():
        if old.get(key, label) != label and after[key] < WORTH_HAVING * before[key]:
            steps = [
                dict(step["choices"]) for step in variant.package.steps if [key, label] in step["choices"]
            ]
            beside = {other: new[other] for step in steps for other in step if other not in old}
            yield key, _Win(after[key] / before[key], {key: label, **beside})


def _costs(session: RemoteSession, step_ms: Array) -> dict[str, float]:
    costs: dict[str, float] = defaultdict(float)
    for step, ms in zip(session.package.steps, step_ms, strict=True):
        for key in dict(step["choices"]):
            costs[key] += ms
    return costs

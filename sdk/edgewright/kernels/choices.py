"""The choices that tuning may overrule: tiles, algorithms, and how layers are fused and divided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Choices:
    """A candidate is known by its `str`, so a winner that no longer exists just gives way to the default."""

    winners: Mapping[str, str] = field(default_factory=dict)
    trial: int = 0  # the candidate that each key without a winner takes; the first is the default
    trying: tuple[str, ...] = ("",)  # ...if it starts with one of these

    def pick(self, key: str, candidates: Sequence[T]) -> T:
        if key in self.winners:
            return next((each for each in candidates if str(each) == self.winners[key]), candidates[0])
        tried = key.startswith(self.trying) and self.trial < len(candidates)
        return candidates[self.trial if tried else 0]

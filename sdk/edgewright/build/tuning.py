"""The kernel variants that won on a device, and the file that keeps them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from edgewright.files import StrPath, reading_json, user_path, write_file

FORMAT = 1


@dataclass(frozen=True)
class Tuning:
    """Any variant gives the same results, and one that no longer applies gives way to the default."""

    board: str
    isa: str
    threads: int
    precision: str
    winners: Mapping[str, str]  # empty if nothing beat the defaults
    default_ms: float
    tuned_ms: float

    @property
    def target(self) -> tuple[str, str, int, str]:
        return self.board, self.isa, self.threads, self.precision

    def save(self, path: StrPath) -> None:
        """Adds it to the file, which holds one for each board, thread count and precision."""
        kept = read_tunings(path) if user_path(path).exists() else []
        tunings = [*(other for other in kept if other.target != self.target), self]
        table = {
            "format": FORMAT,
            "tunings": [asdict(one) for one in sorted(tunings, key=lambda t: t.target)],
        }
        write_file(path, json.dumps(table, indent=1, sort_keys=True) + "\n")


def tuning_path(model_file: Path) -> Path:
    return model_file.with_name(f"{model_file.name}.tuning.json")


def read_tunings(path: StrPath) -> list[Tuning]:
    with reading_json(path, FORMAT, "tuning file", "Delete it, or name another.") as table:
        return [Tuning(**entry | {"winners": dict(entry["winners"])}) for entry in table["tunings"]]

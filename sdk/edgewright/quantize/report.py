"""What the quantizer did, and what it measured."""

from dataclasses import asdict, dataclass
from typing import Any

from edgewright.quantize.criteria import Criteria

ENOUGH_SAMPLES = 32
WORTH_QUANTIZING = 1.05  # times as fast


@dataclass(frozen=True)
class LayerReport:
    name: str
    kind: str
    precision: str
    macs: int
    snr_db: float | None  # of the worst output, with only this layer quantized; None if it is float
    narrowest_snr_db: float  # the same, had it been as narrow as it can be


@dataclass(frozen=True)
class Report:
    precision: str  # as asked for
    all_integer: bool  # floats are only converted, at the edges; else some layers compute in float
    same_bits: bool  # in native code, on every board
    budget: str
    snr_db: dict[str, float]  # of each output, or slice of one, on the held-out samples
    score: float | None  # top-1 in percent or the user's metric, if the budget is on one
    float_score: float | None
    calibration_samples: int
    held_out_samples: int
    methods: tuple[str, ...]  # those that were measured to help
    layers: tuple[LayerReport, ...]
    weights_bytes: int
    float_weights_bytes: int
    criteria: Criteria  # what verification holds the model to
    speedup: float | None  # over float32, in native code; another runtime's kernels are its own
    timed: bool = False  # on this host; else `speedup` is an estimate from operation counts

    @property
    def notes(self) -> tuple[str, ...]:
        notes = []
        if self.speedup is not None and self.speedup < WORTH_QUANTIZING:
            notes.append(f"This model is smaller than in float32, but not faster: {self.speed}.")
        if self.calibration_samples + self.held_out_samples < ENOUGH_SAMPLES:
            notes.append(f"Only {self.held_out_samples} samples checked the budget. Give about 64 in all.")
        return tuple(notes)

    @property
    def speed(self) -> str:
        if self.speedup is None:
            return "not known for this runtime: edge profile measures it"
        how = "timed on this host" if self.timed else "estimated from operation counts"
        return f"{self.speedup:.2f}x the speed of float32, {how}"

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "criteria"} | {
            "notes": self.notes
        }

"""What the quantizer did, and what it measured."""

from dataclasses import asdict, dataclass
from typing import Any

from edgewright.quantize.criteria import Criteria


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
    estimated_speedup: float  # over float32, from operation counts
    notes: tuple[str, ...]
    criteria: Criteria  # what verification holds the model to

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "criteria"}

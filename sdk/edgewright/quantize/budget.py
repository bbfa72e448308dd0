"""How much accuracy a quantized model may lose."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgewright.errors import InputError
from edgewright.ir import Array, Graph
from edgewright.quantize.criteria import (
    DEFAULT_SNR_DB,
    Criteria,
    Outputs,
    decibels,
    noise_by_run,
    signal_power,
)
from edgewright.quantize.simulate import Run

Metric = Callable[[Run], float]  # scores a function from inputs to outputs; higher is better
CONFIDENCE = 1.64  # standard errors: the budget must hold on the data at large, not only on these samples
WORST_RATIO = 1e6  # stands for a NaN too, so that sums of noise stay finite


@dataclass(frozen=True)
class Budget:
    """One of: a signal-to-noise ratio, a loss of top-1 accuracy in points, or a loss in the user's metric."""

    snr_db: float | None = DEFAULT_SNR_DB
    top1_points: float | None = None
    metric: Metric | None = None
    metric_loss: float = 0

    @staticmethod
    def of(stated: float | str | None, metric: Metric | None = None) -> Budget:
        """From 25 or "25dB", from "0.5%", or from a metric and the most that it may fall."""
        if stated is None:
            if metric:
                raise InputError("a metric needs a budget: the most that it may fall, as in budget=0.01")
            return Budget()
        text = str(stated).strip().lower()
        try:
            number = float(text if metric else text.removesuffix("db").removesuffix("%"))
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            forms = (
                "a number" if metric else "a signal-to-noise ratio, as in 25dB, or a loss of top-1, as in 1%"
            )
            raise InputError(f"the budget is {stated!r}: give {forms}")
        if metric:
            return Budget(None, metric=metric, metric_loss=number)
        if text.endswith("%"):
            return Budget(None, top1_points=number)
        if number < 6 and not text.endswith("db"):
            raise InputError(f"the budget {stated} needs a unit: {text}% of top-1 accuracy, or {text}dB")
        return Budget(number)

    def __str__(self) -> str:
        if self.metric:
            return f"a loss of at most {self.metric_loss:g} in the metric"
        if self.top1_points is not None:
            return f"a loss of at most {self.top1_points:g} points of top-1"
        return f"{self.snr_db:g} dB on every output"


@dataclass(frozen=True)
class Outcome:
    by_sample: Array  # noise over signal, as [part, sample]
    score: float | None  # top-1 in percent, or the metric
    ok: bool

    @property
    def noise(self) -> Array:
        return self.by_sample.mean(1)


def upper_bound(by_sample: Array) -> Array:
    """What the noise is unlikely to exceed, had there been more samples."""
    return by_sample.mean(1) + CONFIDENCE * by_sample.std(1) / math.sqrt(by_sample.shape[1])


class Judge:
    """Holds candidates to the budget, on samples that calibration has not seen."""

    def __init__(
        self,
        graph: Graph,
        budget: Budget,
        samples: Sequence[Mapping[str, Array]],
        labels: Array | None,
        reference: Run,
    ) -> None:
        self.budget, self.samples, self.labels = budget, samples, labels
        outputs = [reference(sample) for sample in samples]
        parts = Criteria.of(graph).parts
        self.expected = [part.take(outputs) for part in parts]
        self.parts = [
            part if part.discrete else replace(part, power=signal_power(expected))
            for part, expected in zip(parts, self.expected, strict=True)
        ]
        for part, expected in zip(parts, self.expected, strict=True):
            if np.isnan(expected).any():
                raise InputError(f"the float model's output {part.name!r} holds a NaN on these samples")
        self.first = next(iter(graph.outputs))
        self.float_score = self._score(outputs, reference)
        # Labels speak only for the first output; the others keep the default budget.
        floors = [
            DEFAULT_SNR_DB if labels is not None and part.output != self.first else budget.snr_db
            for part in parts
        ]
        self.limits = np.array([math.inf if floor is None else 10 ** (-floor / 10) for floor in floors])

    def by_sample(self, outputs: Sequence[Outputs], indices: Sequence[int]) -> Array:
        """The noise of the outputs for these samples."""
        ratios = [
            noise_by_run(part, expected[list(indices)], part.take(outputs), part.power)
            for part, expected in zip(self.parts, self.expected, strict=True)
        ]
        return np.minimum(ratios, WORST_RATIO)

    def outcome(self, run: Run) -> Outcome:
        outputs = [run(sample) for sample in self.samples]
        by_sample, score = self.by_sample(outputs, range(len(outputs))), self._score(outputs, run)
        ok = bool((upper_bound(by_sample) <= self.limits).all())
        if score is not None and self.float_score is not None:
            ok &= score >= self.float_score - (self.budget.top1_points or self.budget.metric_loss) - 1e-9
        return Outcome(by_sample, score, ok)

    def _score(self, outputs: Sequence[Outputs], run: Run) -> float | None:
        if self.budget.metric:
            return float(self.budget.metric(run))
        if self.labels is None:
            return None
        scores = np.stack([each[self.first] for each in outputs])
        classes, rest = divmod(scores.size, self.labels.size)
        if rest or (
            scores.dtype.kind == "f" and not 0 <= self.labels.min() <= self.labels.max() < max(classes, 2)
        ):
            raise InputError(
                f"labels from {self.labels.min()} to {self.labels.max()} do not fit the output "
                f"{self.first!r} of {list(scores.shape[1:])}"
            )
        if classes == 1 and scores.dtype.kind == "f":
            raise InputError(f"top-1 needs a score for each class, but {self.first!r} has one: give a metric")
        chosen = scores.ravel() if classes == 1 else scores.reshape(-1, classes).argmax(1)
        return 100 * float(np.mean(chosen == self.labels.ravel()))

    def describe(self, outcome: Outcome) -> str:
        bounds = upper_bound(outcome.by_sample)
        worst = int(np.argmax(bounds))
        text = (
            f"{decibels(outcome.noise[worst]):.1f} dB on {self.parts[worst].name!r} "
            f"({decibels(bounds[worst]):.1f} dB allowing for chance)"
        )
        return (
            text if outcome.score is None else f"{outcome.score:g} against {self.float_score:g}, and {text}"
        )

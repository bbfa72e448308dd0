"""Finds the methods that help a model, and the cheapest precisions that keep it within its budget."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from edgewright.ir import Array, Graph, Value
from edgewright.ir.linear import macs
from edgewright.progress import Progress
from edgewright.quantize.assemble import Plan, assemble
from edgewright.quantize.budget import Judge, Outcome, upper_bound
from edgewright.quantize.costs import Costs, node_time
from edgewright.quantize.half import fits_half
from edgewright.quantize.layers import Layer, Precision, find_layers, ladder
from edgewright.quantize.parameters import Parameters, Recipe
from edgewright.quantize.ranges import Method
from edgewright.quantize.simulate import Executor, Stretches, simulated
from edgewright.quantize.statistics import calibrate, watched
from edgewright.quantize.target import Target
from edgewright.targets.runtimes import find_runtime

Step = tuple[Layer, Precision]
Trial = tuple[Layer, Precision, Recipe]

FEWEST_PROBES, PROBE_WORK = 8, 6e11  # samples for each layer's own error, and the multiply-adds to spend
SPARE_COST = 0.01  # the share of the time that may buy accuracy beyond the budget
WORTHWHILE = 0.98  # a method is kept if it leaves at most this share of the noise
MOST_REFINED, CLEAR_GAIN = 8, 0.8  # layers that try methods of their own, and the noise that those may leave
COLLAPSE = 0.1  # noise over signal
RETRIES = 6  # of narrowing a layer again, once the budget holds


class Search:
    def __init__(
        self,
        graph: Graph,
        target: Target,
        calibration: Sequence[Mapping[str, Array]],
        judge: Judge,
        executor: Executor,
        progress: Progress,
    ) -> None:
        self.graph, self.target, self.judge = graph, target, judge
        self.executor, self.progress = executor, progress
        layers = find_layers(graph, target)
        axes = watched(layers, target.every_tensor)
        self.stretches = Stretches(graph, layers, axes, executor)

        def trace() -> Iterator[tuple[Value, Array]]:
            for number, sample in enumerate(calibration):
                progress("Calibrating", number, len(calibration))
                yield from self.stretches.trace(sample)

        statistics = calibrate(layers, axes, trace)
        endless = {value for value, spread in statistics.spreads.items() if not spread.finite}
        self.layers = [
            each for each in layers if not endless & {*each.node.inputs, *each.node.outputs, each.output}
        ]
        if target.precision == "fp16":
            self.layers = [
                each for each in self.layers if fits_half(each, statistics.spreads[each.node.inputs[0]])
            ]
        self.ladders = {layer: ladder(layer, target) for layer in self.layers}
        self.costs = Costs(graph, target, self.ladders)
        if not target.every_tensor and target.precision == "int8":
            self._free_small_layers()
        self.parameters = Parameters(graph, statistics, target)
        self.recipe = Recipe(one_scale=find_runtime(target.runtime).slow_per_channel)
        self.narrowest: dict[Layer, Precision] = {layer: steps[0] for layer, steps in self.ladders.items()}
        self._alone: dict[Step, Array] = {}
        self._outcomes: dict[tuple[Recipe, tuple[Precision, ...]], Outcome] = {}

    def _free_small_layers(self) -> None:
        """Lets the cheapest products of a single row, such as squeeze-excite's, keep a float input.

        Calibration sees too few of their values to know their range, and integers would save them little.
        """
        spare = SPARE_COST * self.costs.time({layer: steps[0] for layer, steps in self.ladders.items()})
        rows = [
            each for each in self.layers if each.is_product and macs(each.node) == each.node.inputs[1].size
        ]
        for layer in sorted(rows, key=lambda layer: macs(layer.node)):
            spare -= node_time(layer.node, "float32", self.target) - node_time(
                layer.node, "int8", self.target
            )
            if spare < 0:
                break
            self.ladders[layer] = ["int8 weights", "float32"]

    def measure(self, plan: Plan, recipe: Recipe | None = None) -> Outcome:
        key = (recipe or self.recipe, tuple(plan[layer] for layer in self.layers))
        if key not in self._outcomes:
            candidate = simulated(assemble(self.parameters, key[0], plan))
            self._outcomes[key] = self.judge.outcome(self.executor(candidate))
        return self._outcomes[key]

    @property
    def collapses(self) -> bool:
        """Whether the narrowest plan is so bad that no method shows its worth on it."""
        corrected = replace(self.recipe, bias_correction=True)
        return badness(self.measure(self.narrowest, corrected).noise) > COLLAPSE

    def start_from(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._alone.clear()

    def run(self) -> Plan:
        """Sets the recipe, and gives the cheapest plan found that meets the budget, or else the widest."""
        if self.target.precision == "fp16":
            return self._choose_plan()
        if not self.collapses:
            self._choose_recipe(self.narrowest)
            return self._choose_plan()
        self.recipe = replace(self.recipe, ranges="least error", bias_correction=True)
        plan = self._choose_plan()
        before = self.recipe
        self._choose_recipe(plan)
        if self.recipe == before:
            return plan
        self._alone.clear()
        return self._choose_plan()

    def confirm(self, plan: Plan, judge: Judge) -> Plan:
        """Holds the plan to a judge with more samples, and widens it again if it fails there."""
        self.judge = judge
        self._outcomes.clear()
        self.progress("Checking on more samples", 0, 0)
        if self.measure(plan).ok:
            return plan
        self._alone.clear()
        vars(self).pop("_probes", None)
        return self._choose_plan()

    def _choose_recipe(self, plan: Plan) -> None:
        """Tries each method in turn, and keeps it if the outputs gain."""
        trials: list[dict[str, Any]] = [{"bias_correction": True}, {"ranges": "least error"}]
        trials += [] if self.target.every_tensor else [{"smoothing": True}]
        trials += [{"ranges": "percentile"}, {"ranges": "min/max"}, {"gptq": True}]
        trials += [{"headroom": 1.1}] if self.target.every_tensor and "int16" in plan.values() else []
        for number, change in enumerate(trials):
            recipe = replace(self.recipe, **change)
            self.progress("Trying methods", number, len(trials))
            if badness(self.measure(plan, recipe).noise) < WORTHWHILE * badness(self.measure(plan).noise):
                self.recipe = recipe

    def alone(self, layer: Layer, precision: Precision) -> Array:
        """The outputs' noise with only this layer quantized. See `probe`."""
        return np.zeros(len(self.judge.parts)) if precision == "float32" else self._alone[layer, precision]

    def probe(self, steps: Sequence[Step]) -> None:
        new = [step for step in steps if step[1] != "float32" and step not in self._alone]
        noises = self._each_alone([(*step, self.recipe) for step in new])
        self._alone |= {(layer, precision): noise for (layer, precision, _), noise in noises.items()}

    def _each_alone(self, trials: Sequence[Trial]) -> dict[Trial, Array]:
        """Measures them all in one walk through the model, so that what comes before a layer runs once."""
        indices, weights = self._probes
        probes = [self.stretches.start(self.judge.samples[i]) for i in indices] if trials else []
        noises: dict[Trial, Array] = {}
        for index, stretch in enumerate(self.stretches.all):
            for layer, precision, recipe in (trial for trial in trials if trial[0] is stretch.layer):
                self.progress("Measuring each layer", len(noises), len(trials))
                run = self.stretches.compile(stretch, (self.parameters, recipe, {layer: precision}))
                outputs = [self.stretches.finish(index, known, run) for known in probes]
                noises[layer, precision, recipe] = self.judge.by_sample(outputs, indices) @ weights
            for known in probes:
                self.stretches.advance(stretch, known)
        return noises

    @cached_property
    def _probes(self) -> tuple[list[int], Array]:
        """As many samples as are affordable, each with the share of them all that it stands for.

        Much of the noise often comes from a few odd samples, so half are the noisiest ones.
        """
        work = len(self.layers) * (self.costs.time({}) + 1e6 * len(self.layers))
        half = max(FEWEST_PROBES, int(PROBE_WORK / work)) // 2
        order = np.argsort(-self.measure(self.narrowest).by_sample.max(0), kind="stable")
        worst, rest = order[:half], order[half:]
        others = rest[np.linspace(0, len(rest), min(half, len(rest)), endpoint=False).astype(int)]
        weights = [1] * len(worst) + [len(rest) / len(others) for _ in others]
        return [*worst.tolist(), *others.tolist()], np.array(weights) / len(order)

    def _refine(self) -> None:
        """Lets the noisiest products choose their input's range and smoothing for themselves."""
        narrow = [layer for layer, precision in self.narrowest.items() if precision == "int8"]
        noisiest = sorted(narrow, key=lambda layer: -badness(self.alone(layer, "int8")))[:MOST_REFINED]
        trials: list[Trial] = []
        for layer in noisiest:
            x = layer.node.inputs[0]
            smooths = self.parameters.factors(x, Recipe(smoothing=True)) is not None
            methods = [self.recipe.ranges] if self.parameters.room(x) else get_args(Method)
            for method, smoothing in itertools.product(methods, (False, True)[: 1 + smooths]):
                if (method, smoothing) != (self.recipe.ranges, self.recipe.smoothing and smooths):
                    trials.append((layer, "int8", replace(self.recipe, exceptions=((x, method, smoothing),))))
        noises, recipe = self._each_alone(trials), self.recipe
        for layer in reversed(noisiest):
            own = [trial for trial in trials if trial[0] is layer]
            best = min(own, key=lambda trial: badness(noises[trial]), default=None)
            if best and badness(noises[best]) < CLEAR_GAIN * badness(self.alone(layer, "int8")):
                recipe = replace(recipe, exceptions=recipe.exceptions + best[2].exceptions)
        self.recipe = recipe
        changed = {value for value, _, _ in recipe.exceptions}
        self._alone = {step: n for step, n in self._alone.items() if step[0].node.inputs[0] not in changed}

    def _widenings(self) -> list[Step]:
        """Every step up from the narrowest plan, the most noise removed for its cost first.

        The layers' noises are taken to add up. That only orders the steps: measurement picks how many.
        """
        plan, order = dict(self.narrowest), []
        options = [(layer, each) for layer, steps in self.ladders.items() for each in steps[1:]]
        costs = {
            (layer, each): self.costs.of(layer, each)
            for layer, steps in self.ladders.items()
            for each in steps
        }
        while options:
            total = np.sum([self.alone(*step) for step in plan.items()], 0)
            pressing = (total / max(total.max(), 1e-30)) ** 2  # the worst parts matter most
            worth = [
                (self.alone(layer, plan[layer]) - self.alone(layer, wider))
                @ pressing
                / max(costs[layer, wider] - costs[layer, plan[layer]], 1)
                for layer, wider in options
            ]
            layer, plan[layer] = step = options[int(np.argmax(worth))]
            order.append(step)
            passed = self.ladders[layer][: self.ladders[layer].index(step[1]) + 1]
            options = [option for option in options if option[0] is not layer or option[1] not in passed]
        return order

    def _choose_plan(self) -> Plan:
        self.probe(list(self.narrowest.items()))
        if not self.measure(self.narrowest).ok and not self.target.every_tensor:
            self._refine()
            self.probe(list(self.narrowest.items()))
        if self.measure(self.narrowest).ok:
            return self._spend_spare(self.narrowest)
        widest = {layer: steps[-1] for layer, steps in self.ladders.items()}
        if self.target.all_integer and not self.measure(widest).ok:
            return widest
        self.probe([(layer, each) for layer, steps in self.ladders.items() for each in steps])
        order = self._widenings()

        def first(count: int) -> Plan:
            return self.narrowest | dict(order[:count])

        fails, passes, guess = 0, len(order), 1
        while passes - fails > 1:
            self.progress("Widening the layers that hurt", 0, 0)
            fails, passes = (fails, guess) if self.measure(first(guess)).ok else (guess, passes)
            guess = min(3 * guess, (fails + passes) // 2)
            guess = max(guess, fails + 1)
        plan = first(passes)
        return self._spend_spare(self._narrow_again(plan)) if self.measure(plan).ok else plan

    def _narrow_again(self, plan: Plan) -> Plan:
        """The last widening may have gained so much that dear earlier ones are not needed."""
        worth = SPARE_COST * self.costs.total(plan)
        savings = {
            layer: self.costs.of(layer, plan[layer]) - self.costs.of(layer, self.narrowest[layer])
            for layer in plan
        }
        retries = 0
        for layer in sorted(plan, key=lambda layer: -savings[layer]):
            added = self.alone(layer, self.narrowest[layer]) - self.alone(layer, plan[layer])
            hopeful = (upper_bound(self.measure(plan).by_sample) + added / 2 <= self.judge.limits).all()
            if savings[layer] > worth / 2 and hopeful and retries < RETRIES:
                retries += 1
                trial = {**plan, layer: self.narrowest[layer]}
                plan = trial if self.measure(trial).ok else plan
        return plan

    def _spend_spare(self, plan: Plan) -> Plan:
        """Widens the layers that cost next to nothing and still make a good part of the noise."""
        if self.target.every_tensor or self.target.precision != "int8":
            return plan
        spare, noise = SPARE_COST * self.costs.total(plan), self.measure(plan).noise
        trial = dict(plan)
        narrow = [layer for layer in plan if plan[layer] == "int8"]
        shares = {
            layer: float((self.alone(layer, "int8") / np.maximum(noise, 1e-30)).max()) for layer in narrow
        }
        prices = {
            layer: self.costs.of(layer, self.ladders[layer][1]) - self.costs.of(layer, "int8")
            for layer in narrow
        }
        for layer in sorted(narrow, key=lambda layer: -shares[layer] / prices[layer]):
            if prices[layer] <= spare and shares[layer] > 0.1 * prices[layer] / (
                SPARE_COST * self.costs.total(plan)
            ):
                trial[layer], spare = self.ladders[layer][1], spare - prices[layer]
        outcome = self.measure(trial)
        if not outcome.ok or badness(outcome.noise) > 0.9 * badness(noise):
            return plan
        self.probe(list(trial.items()))
        return trial


def badness(noise: Array) -> float:
    """One number for the noise of all the parts, led by the worst."""
    return float(np.sqrt(np.mean(np.square(noise))))

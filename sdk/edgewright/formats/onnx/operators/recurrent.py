"""RNN, GRU and LSTM. The usual forms stay whole; any other is a loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgewright.formats.onnx.operators.indexing import reverse_sequence
from edgewright.formats.onnx.operators.shapes import split_, stack
from edgewright.formats.onnx.registry import Call, like, onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir import recurrent
from edgewright.ir.control import loop
from edgewright.ir.formula import Term
from edgewright.ir.graph import Value, constant
from edgewright.ir.linear import matmul

Activation = Callable[[Term], Term]
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# Each activation, and how many of alpha and beta it takes.
_ACTIVATIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1}
_ACTIVATIONS |= {"ThresholdedRelu": 1, "HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2}


@dataclass(frozen=True)
class _Cell:
    """One direction's recurrent weights, and what a step does with them."""

    weights: Value  # [H, gates * H]
    bias: Value
    peepholes: Value | None
    activations: list[Activation]
    reset_after: bool
    coupled: bool

    def rnn(self, given: Value, hidden: Value) -> list[Term]:
        return [self.activations[0](Term(given) + matmul(hidden, self.weights, self.bias))]

    def gru(self, given: Value, hidden: Value) -> list[Term]:
        gate, squash = self.activations
        inputs, weights, biases = (_parts(value, 3) for value in (given, self.weights, self.bias))
        update, reset = (gate(Term(inputs[k]) + matmul(hidden, weights[k], biases[k])) for k in (0, 1))
        if self.reset_after:
            recalled = reset * matmul(hidden, weights[2], biases[2])
        else:
            recalled = Term(matmul((reset * hidden).value, weights[2], biases[2]))
        return [(1 - update) * squash(recalled + inputs[2]) + update * hidden]

    def lstm(self, given: Value, hidden: Value, cell: Value) -> list[Term]:
        gate, squash, emit = self.activations
        enter, show, keep, new = map(Term, _parts(e.add(given, matmul(hidden, self.weights, self.bias)), 4))
        peep = _parts(self.peepholes or like(cell, [0, 0, 0]), 3)
        enter = gate(enter + Term(cell) * peep[0])
        keep = 1 - enter if self.coupled else gate(keep + Term(cell) * peep[2])
        memory = keep * cell + enter * squash(new)
        return [gate(show + memory * peep[1]) * emit(memory), memory]


def _parts(x: Value, count: int) -> list[Value]:
    return split_(x, axis=-1, outputs=count)


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], call: Call
) -> Iterator[Activation]:
    terms = {"alpha": list(alphas), "beta": list(betas)}
    for written in names:
        name = next((known for known in _ACTIVATIONS if known.lower() == written.lower()), "")
        supported(name, f"the activation {written!r}")
        given = {term: terms[term].pop(0) for term in list(terms)[: _ACTIVATIONS[name]] if terms[term]}

        def activation(x: Term, name: str = name, given: dict[str, float] = given) -> Term:
            if name == "Affine":
                return x * given.get("alpha", 1) + given.get("beta", 0)
            if name == "ScaledTanh":
                return Term(e.tanh((x * given["beta"]).value)) * given["alpha"]
            return Term(call(name, x.value, **given))

        yield activation


def _clipped(activation: Activation, limit: float | None) -> Activation:
    return activation if limit is None else lambda x: activation(x.max(-limit).min(limit))


def _stepwise(
    step: Callable[..., list[Term]], gates: Value, state: list[Value], lengths: Value | None, reverse: bool
) -> list[Value]:
    """Every hidden state, then the last states. An ended sequence keeps its state, and gives zeros."""
    steps, batch = gates.shape[:2]
    ends = e.cast(lengths, np.int64) if lengths else constant(np.full(batch, steps))
    column = m.reshape(ends, (batch, 1))
    ordered = reverse_sequence(gates, ends) if reverse else gates

    def advance(time: Value, *old: Value) -> list[Value]:
        new, running = step(m.gather(ordered, time, 0), *old), Term(time) < column
        kept = [running.choose(after, before).value for after, before in zip(new, old, strict=True)]
        return [constant(True), *kept, running.choose(new[0], 0).value]

    _, *last, series = loop(advance, state, steps)
    last = [e.where(e.less(0, column), value, 0) for value in last]  # as onnxruntime ends an empty sequence
    return [reverse_sequence(series, ends) if reverse else series, *last]


def _layer(kind: str) -> Callable[..., list[Value]]:
    def layer(
        x: Value,
        w: Value,
        r: Value,
        biases: Value | None = None,
        lengths: Value | None = None,
        hidden: Value | None = None,
        memory: Value | None = None,
        peepholes: Value | None = None,
        *,
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        activations: Sequence[str] = (),
        clip: float | None = None,
        direction: str = "forward",
        hidden_size: int = 0,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
        call: Call,
    ) -> list[Value]:
        def by_time(value: Value) -> Value:
            return m.transpose(value, (1, 0, 2)) if layout else value

        x, size, count = by_time(x), r.shape[-1], len(_USUAL[kind])
        backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        names = list(activations) or _USUAL[kind] * 2
        functions = list(_activations(names, activation_alpha, activation_beta, call))
        zeros = m.expand(like(x, 0), (len(backwards), x.shape[1], size))
        starts = [by_time(given) if given else zeros for given in (hidden, memory)[: 1 + (kind == "LSTM")]]
        biases = biases or m.expand(like(x, 0), (len(backwards), 2 * _GATES[kind] * size))
        if lengths and lengths.data is not None and (lengths.data == x.shape[0]).all():
            lengths = None
        usual = names[: count * len(backwards)] == _USUAL[kind] * len(backwards) and kind != "RNN"
        usual = usual and not (lengths or peepholes or input_forget) and clip is None
        results = []
        for index, reverse in enumerate(backwards):
            pick = partial(m.gather, indices=constant(index), axis=0)
            inward, weights = (m.transpose(pick(matrix), (1, 0)) for matrix in (w, r))
            bias, own_bias = _parts(pick(biases), 2)
            state = [pick(start) for start in starts]
            if not usual:
                own = functions[index * count :][:count]
                own[:2] = [_clipped(function, clip) for function in own[:2]]
                cell = _Cell(
                    weights,
                    own_bias,
                    peepholes and pick(peepholes),
                    own,
                    bool(linear_before_reset),
                    bool(input_forget),
                )
                results.append(
                    _stepwise(getattr(cell, kind.lower()), matmul(x, inward, bias), state, lengths, reverse)
                )
                continue
            if kind == "LSTM":
                series, *rest = recurrent.lstm(
                    matmul(x, inward, e.add(bias, own_bias)), weights, state[0], state[1], reverse
                )
            else:
                gates, rest = matmul(x, inward, bias), []
                series = recurrent.gru(gates, weights, own_bias, state[0], bool(linear_before_reset), reverse)
            results.append([series, m.gather(series, constant(0 if reverse else -1), 0), *rest])
        every, *last = zip(*results, strict=True)
        series = m.transpose(stack(every, 1), (2, 0, 1, 3)) if layout else stack(every, 1)
        return [series, *(stack(states, layout) for states in last)]

    return layer


for _kind in _GATES:
    onnx_op(_kind)(_layer(_kind))

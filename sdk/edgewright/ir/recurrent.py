"""LSTM and GRU layers, in one direction and with their usual activations.

The inputs' share of every gate is one matrix product over the whole sequence, so it stays outside: the nodes
hold only the part that must go step by step.
"""

from dataclasses import replace
from typing import Any

from edgewright.ir.elementwise import add, mul, sub, tanh
from edgewright.ir.graph import Value, placeholder
from edgewright.ir.linear import matmul
from edgewright.ir.movement import concat, reshape, sliced
from edgewright.ir.operator import OPERATORS, apply, apply_many, as_list, composite, require


def _steps(gates: Value, weights: Value, hidden: Value, count: int, reverse: bool) -> list[Value]:
    """Each step's gates, in the order that they are taken."""
    require(
        hidden.rank == 2
        and weights.shape == (hidden.shape[1], count * hidden.shape[1])
        and gates.shape[1:] == (hidden.shape[0], weights.shape[1]),
        f"gates of {list(gates.shape)}, weights of {list(weights.shape)} and a state of "
        f"{list(hidden.shape)} do not fit each other",
    )
    steps = [reshape(sliced(gates, {0: slice(t, t + 1)}), gates.shape[1:]) for t in range(gates.shape[0])]
    return steps[::-1] if reverse else steps


def _split(x: Value, count: int) -> list[Value]:
    width = x.shape[-1] // count
    return [sliced(x, {-1: slice(i * width, (i + 1) * width)}) for i in range(count)]


def _stacked(states: list[Value], reverse: bool) -> Value:
    return concat([reshape(state, (1, *state.shape)) for state in states[:: -1 if reverse else 1]], 0)


@composite("lstm")
def _lstm(gates: Value, weights: Value, hidden: Value, cell: Value, reverse: bool) -> list[Value]:
    states = []
    for step in _steps(gates, weights, hidden, 4, reverse):
        *switches, candidate = _split(add(step, matmul(hidden, weights)), 4)
        enter, show, keep = (apply("sigmoid", switch) for switch in switches)
        cell = add(mul(keep, cell), mul(enter, tanh(candidate)))
        hidden = mul(show, tanh(cell))
        states.append(hidden)
    return [_stacked(states, reverse), cell]


def lstm(gates: Value, weights: Value, hidden: Value, cell: Value, reverse: bool = False) -> list[Value]:
    """Every step's hidden state [T, B, H], and the last cell state [B, H].

    `gates` is [T, B, 4H], with all biases, and `weights` [H, 4H]: input, output, forget, candidate.
    """
    return apply_many("lstm", (gates, weights, hidden, cell), {"reverse": reverse})


@composite("gru")
def _gru(gates: Value, weights: Value, bias: Value, hidden: Value, reset_after: bool, reverse: bool) -> Value:
    states = []
    for step in _steps(gates, weights, hidden, 3, reverse):
        given = _split(step, 3)
        own = [matmul(hidden, w, b) for w, b in zip(_split(weights, 3), _split(bias, 3), strict=True)]
        update, reset = (apply("sigmoid", add(given[i], own[i])) for i in (0, 1))
        if reset_after:
            recalled = mul(reset, own[2])
        else:
            recalled = matmul(mul(reset, hidden), _split(weights, 3)[2], _split(bias, 3)[2])
        candidate = tanh(add(given[2], recalled))
        hidden = add(candidate, mul(update, sub(hidden, candidate)))
        states.append(hidden)
    return _stacked(states, reverse)


def gru(
    gates: Value, weights: Value, bias: Value, hidden: Value, reset_after: bool, reverse: bool = False
) -> Value:
    """Every step's hidden state, [T, B, H].

    `gates` is [T, B, 3H], and the recurrent `weights` and `bias` are [H, 3H] and [3H]: update, reset,
    candidate. With `reset_after`, as in torch, the reset gate scales the candidate's product, not its input.
    """
    return apply("gru", gates, weights, bias, hidden, reset_after=bool(reset_after), reverse=reverse)


def _type_by_one_step(op: str) -> None:
    """A composite's shape rule builds its decomposition, which here would unroll the whole sequence."""
    unrolled = OPERATORS[op].infer

    def infer(gates: Value, *others: Value, **attrs: Any) -> list[Any]:
        require(gates.rank == 3 and gates.shape[0] > 0, f"gates of {list(gates.shape)} are no sequence")
        first = placeholder((1, *gates.shape[1:]), gates.dtype)
        (shape, dtype), *rest = as_list(unrolled(first, *others, **attrs))
        return [((gates.shape[0], *shape[1:]), dtype), *rest]

    OPERATORS[op] = replace(OPERATORS[op], infer=infer)


_type_by_one_step("lstm")
_type_by_one_step("gru")

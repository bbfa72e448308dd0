"""NAME.h: the entry points of one model, with what a caller must know of it."""

import json

from edgewright.ir.graph import Graph, Value
from edgewright.ir.interface import caller_tensors
from edgewright.resources import resource
from edgewright.simd.index import c_type


def comment_text(text: str) -> str:
    """Any text, quoted so that it cannot end a C comment, open one, or form a trigraph."""
    return json.dumps(text).replace("*", r"\u002a").replace("??", r"\u003f\u003f")


def header(
    name: str, graph: Graph, arena_bytes: int, state_bytes: int, weights_bytes: int, threads: int
) -> str:
    """`name` is a C identifier."""
    prefix = name.upper()
    inputs, outputs = caller_tensors(graph)
    tensors = [
        _describe(f"{prefix}_{role.upper()}_{index}", f"{role}s[{index}]", label, value)
        for role, values in (("input", inputs), ("output", outputs))
        for index, (label, value) in enumerate(values.items())
    ]
    carried = "".join(f"\n *   {comment_text(label)}" for label in graph.states)
    state = f"Zero it before the first run, and to start a stream again. It carries:{carried}\n"
    described = "\n".join(tensors)
    return f"""\
/* {name}: a model compiled by Edgewright.
 *
 * The code uses no heap and no writable globals. Threads may run it at once on the same weights, if each
 * has an arena and a state of its own.
 */
#ifndef {prefix}_GENERATED_H
#define {prefix}_GENERATED_H

{resource("runners/edge_model.h").read_text()}
/* Read only. Weights from any other build are refused. */
#define {prefix}_WEIGHTS_BYTES {weights_bytes}
/* Scratch memory. It needs no clearing, and holds nothing between runs. */
#define {prefix}_ARENA_BYTES {arena_bytes}
/* {state if graph.states else "This model has no state: pass NULL."} */
#define {prefix}_STATE_BYTES {state_bytes}
/* The most parts that the thread hook is given. */
#define {prefix}_THREADS {threads}

/* Tensors are dense, with the last axis varying fastest. Inputs and outputs must not overlap. */
#define {prefix}_INPUTS {len(inputs)}
#define {prefix}_OUTPUTS {len(outputs)}

{described}
#ifdef __cplusplus
extern "C" {{
#endif

/* One inference. Returns an edge_status. */
int {name}_run(const void *weights, void *arena, void *state, const void *const *inputs,
    void *const *outputs, const edge_threads *threads);

/* One step of {name}_run. */
int {name}_step(int step, const void *weights, void *arena, void *state, const void *const *inputs,
    void *const *outputs, const edge_threads *threads);

#ifdef __cplusplus
}}
#endif

#endif
"""


def _describe(macro: str, slot: str, label: str, value: Value) -> str:
    kind = "_Float16" if value.dtype == "float16" else c_type(value.dtype)
    lines = [
        f"/* {slot} is {comment_text(label)}: {kind}, shape {list(value.shape)} */",
        f"#define {macro}_ELEMENTS {value.size}",
        f"#define {macro}_BYTES {value.nbytes}",
    ]
    if value.quant and value.quant.scale.ndim == 0:
        lines += [
            f"#define {macro}_SCALE {float(value.quant.scale):.8e}f /* real = (stored - zero) * scale */",
            f"#define {macro}_ZERO ({int(value.quant.zero)})",
        ]
    return "\n".join(lines) + "\n"

"""The order in which the passes run."""

from edgewright.ir.graph import Graph
from edgewright.ir.rewrite import rewrite
from edgewright.passes import (
    activations,
    arithmetic,
    attention,
    dynamic,
    folding,
    layout,
    merging,
    movement,
    norms,
    windows,
)
from edgewright.passes.dead_channels import remove_dead_channels
from edgewright.passes.duplicates import merge_duplicates

_CANONICAL = [*arithmetic.RULES, *movement.RULES]
_RECOGNITION = [*dynamic.RULES, *activations.RULES, *norms.RULES, *attention.RULES]


def simplify(graph: Graph) -> Graph:
    """Folds what can be folded and names what was spelled out. Layouts and integer results stay."""
    graph = merge_duplicates(rewrite(merge_duplicates(graph), _CANONICAL))
    # Composites come first, since folding would scatter their constants into the neighbouring layers.
    graph = rewrite(graph, [*_CANONICAL, *_RECOGNITION])
    graph = rewrite(graph, [*_CANONICAL, *folding.RULES, *norms.TERMS, *windows.RULES, *merging.RULES])
    return remove_dead_channels(merge_duplicates(graph))


def channels_last(graph: Graph) -> Graph:
    """Makes convolutions and pools channels-last, and 1-D ones 2-D. Inputs and outputs do not change."""
    rules = [*movement.RULES, *movement.FOR_KERNELS, *norms.TERMS]
    graph = windows.sequences_as_images(layout.propagate(graph, channels_last=True))
    graph = merge_duplicates(rewrite(graph, rules))
    return merging.merge_siblings(graph)


def channels_first(graph: Graph) -> Graph:
    """Makes convolutions and pools channels-first, as ONNX has them."""
    return merge_duplicates(rewrite(layout.propagate(graph, channels_last=False), movement.RULES))

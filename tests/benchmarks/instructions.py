"""Instructions an inference on an emulated Cortex-A76, and llvm-mca's estimate of the hot loops.

python tests/benchmarks/instructions.py MODEL.onnx... [--precision fp32 int8] [--onnxruntime] [--loops N]
"""

import argparse
import statistics
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import hot_loops
from counting import onnxruntime_count, trace
from edgewright.build.cache import cached, digest
from edgewright.targets.boards import find_board
from peers import Case
from prepare import Subject


def _busy(pieces):
    """Cycles, and the share of them in which the multiply pipes work."""
    cycles = sum(piece.cycles * piece.runs for piece in pieces)
    return cycles, sum(piece.multiply_cycles * piece.runs for piece in pieces) / max(cycles, 1)


def _print_steps(traced, pieces):
    print("  step  k instr  k cycles  busy  MAC/instr  kernel")
    for index, (step, count) in enumerate(zip(traced.library.steps, traced.steps, strict=True)):
        cycles, busy = _busy([piece for piece in pieces if piece.step == index])
        shape = list(step.taps[0].shape) if step.taps else ""
        figures = f"{count / 1e3:8.0f} {cycles / 1e3:9.0f} {busy:5.0%} {step.macs / count:10.2f}"
        print(f"  {index:4} {figures}  {step.precision} {step.kernel} {shape}")


def _print_pieces(pieces, count, code):
    """Those that leave the multiply pipes idle for longest."""
    total = _busy(pieces)[0]
    print("  step kind  cycles  size  multiplies  by lane  spills  busy  other instructions")
    for piece in sorted(pieces, key=lambda p: (p.multiply_cycles - p.cycles) * p.runs)[:count]:
        others = Counter(line.split()[0] for line in piece.code if line not in piece.multiplies)
        print(
            f"  {piece.step:4} {'loop' if piece.loop else 'line'} {piece.cycles * piece.runs / total:7.1%} "
            f"{len(piece.code):5} {len(piece.multiplies):11} {piece.by_lane:8} {piece.spills:7} "
            f"{_busy([piece])[1]:5.0%}  {', '.join(f'{n} {name}' for name, n in others.most_common(6))}"
        )
        if code:
            print("".join(f"{'':8}{line}\n" for line in piece.code))


def report(name, graph, board="rpi5", steps=False, loops=0, code=False):
    """Prints the figures of a simplified graph, and gives its count."""
    traced = trace(graph, find_board(board))
    pieces, count = hot_loops.pieces(traced, find_board(board).isa), sum(traced.steps)
    cycles, busy = _busy(pieces)
    inner = [piece for piece in pieces if piece.loop and piece.multiplies]
    inner_cycles, inner_busy = _busy(inner)
    multiplies = sum(len(piece.multiplies) * piece.runs for piece in pieces)
    print(
        f"{name}: {count / 1e6:.2f} M instructions ({multiplies / count:.0%} multiplies, of which "
        f"{sum(piece.by_lane * piece.runs for piece in pieces) / max(multiplies, 1):.0%} by lane; "
        f"{sum(piece.spills * piece.runs for piece in pieces) / count:.1%} spills)\n"
        f"  estimated {cycles / 1e6:.2f} M cycles, multiply pipes {busy:.0%} busy; inner loops take "
        f"{inner_cycles / cycles:.0%} of them, {inner_busy:.0%} busy, "
        f"{sum(piece.spills > 0 for piece in inner)} of {len(inner)} with spills"
    )
    if steps:
        _print_steps(traced, pieces)
    if loops:
        _print_pieces(pieces, loops, code)
    return count


def _peer_count(subject, precision, board):
    """In int8, the fewest over its own quantizer's forms. Its Arm kernels are fastest on signed bytes."""
    if precision == "fp32":
        return onnxruntime_count(subject.path, board)
    from onnxruntime import quantization as q

    def write(form, folder):
        path, samples = folder / "model.onnx", iter(Case(**subject.case()).samples(4))
        reader = SimpleNamespace(get_next=lambda: next(samples, None))
        q.quant_pre_process(subject.path, path, skip_symbolic_shape=True)
        q.quantize_static(path, path, reader, form, per_channel=True, activation_type=q.QuantType.QInt8)

    folders = (cached("benchmark", digest(subject.key, form), partial(write, form)) for form in q.QuantFormat)
    return min(onnxruntime_count(folder / "model.onnx", board) for folder in folders)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path, help="int8 needs NAME.npz beside NAME.onnx")
    parser.add_argument("--board", default="rpi5")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "int8"], default=["fp32"])
    parser.add_argument("--onnxruntime", action="store_true", help="count its instructions too")
    parser.add_argument("--reuse-quantized", action="store_true", help="even if the quantizer has changed")
    parser.add_argument("--steps", action="store_true", help="list every step")
    parser.add_argument("--loops", type=int, default=0, help="list so many of the worst pieces of code")
    parser.add_argument("--code", action="store_true", help="with their instructions")
    options = parser.parse_args()
    subjects = [Subject(path, options.reuse_quantized) for path in options.models]
    for precision in options.precision:
        ratios = []
        for subject in subjects:
            graph = (subject.model if precision == "fp32" else subject.quantized).graph
            name = f"{subject.name} {precision}"
            ours = report(name, graph, options.board, options.steps, options.loops, options.code)
            if options.onnxruntime:
                theirs = _peer_count(subject, precision, find_board(options.board))
                ratios.append(theirs / ours)
                print(f"  onnxruntime: {theirs / 1e6:.2f} M, {ratios[-1]:.2f} times as many", flush=True)
        if ratios:
            print(f"{precision}: geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()

"""The one place that loads onnxruntime on the host, so that its telemetry is always off."""

import os
from types import ModuleType
from typing import Any


def onnxruntime() -> ModuleType:
    # It reads this as it loads. Its call to disable telemetry comes too late to stop it writing files.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    return onnxruntime


def open_session(
    model: bytes | str | os.PathLike[str],
    threads: int = 0,
    *,
    optimize: bool = True,
    spin: bool = False,
    arena: bool = True,
    profile_prefix: str | None = None,
) -> Any:
    """An InferenceSession on the CPU. With `spin`, its idle threads stay busy, as by its own default."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spin)))
    options.enable_cpu_mem_arena = arena
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if profile_prefix:
        options.enable_profiling = True
        options.profile_file_prefix = profile_prefix
    source = model if isinstance(model, bytes) else os.fspath(model)
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])

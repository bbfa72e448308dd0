"""What every command is made of: its examples, and the options that mean the same everywhere."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from edgewright.cli.completion import FILES, among, boards, devices, precisions, runtimes, toolchains
from edgewright.cli.config import CONFIG
from edgewright.cli.output import WANTS_JSON
from edgewright.cli.progress import progress
from edgewright.cli.settings import Settings
from edgewright.files import user_path

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _UserPath(click.Path):
    """A shell leaves the "~" of --output=~/x alone."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(user_path(value), param, ctx)


PATH = _UserPath(path_type=Path)


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not of the form {option.metavar}")
    return {name: value for name, _, value in (pair.rpartition("=") for pair in given)}


def _table(flag: str, metavar: str, text: str) -> tuple[str, dict[str, Any]]:
    return flag, {"metavar": metavar, "help": text, "multiple": True, "callback": _pairs}


def _text(flag: str, metavar: str, text: str, **more: Any) -> tuple[str, dict[str, Any]]:
    return flag, {"metavar": metavar, "help": text, **more}


def _switch(flag: str, text: str) -> tuple[str, dict[str, Any]]:
    return flag, {"is_flag": True, "help": text}


# By the field of Settings that each one sets. "table__key" sets a key of a table.
_OPTIONS = {
    "name": _text("--name", "NAME", "The model's name on a device and in C. Default: its file's."),
    "shapes": _table("--shape", "NAME=1x3x224x224", "Pin an input's shape."),
    "fixed": _table("--fix", "NAME=VALUE", "Make an input a constant: numbers, or a .npy file."),
    "states": _table("--state", "INPUT=OUTPUT", "Feed an output back as an input, on the device."),
    "trust": _switch("--trust", "Let a .pt2 file run code of its own as it loads."),
    "operators": _text(
        "--operators",
        "FILE.py",
        "A file that registers kernels for custom operators.",
        type=PATH,
        multiple=True,
    ),
    "precision": _text(
        "--precision",
        "fp32|fp16|int16|int8|int4",
        "Default: the model's own. Below fp32, needs --data.",
        shell_complete=among(precisions),
    ),
    "data": _text("--data", "PATH", "Samples: a folder of images, or a .npz keyed by input name.", type=PATH),
    "labels": _text("--labels", "FILE", "Class names, one a line.", type=PATH),
    "budget": _text("--budget", "20dB|1%", "What quantizing must keep: signal-to-noise, or a loss of top-1."),
    "all_integer": _switch("--all-integer", "Leave no layer in float."),
    "images__scale": _text("--scale", "1/255", "Images: input = (pixel * scale - mean) / std."),
    "images__mean": _text("--mean", "R,G,B", "Images: see --scale."),
    "images__std": _text("--std", "R,G,B", "Images: see --scale."),
    "images__resize": _text("--resize", "HOW", "Images: stretch, crop, letterbox, or a side such as 256."),
    "images__channel_order": _text("--channel-order", "rgb|bgr", "Images: the model's order."),
    "images__layout": _text(
        "--layout", "chw|hwc", "Images: the model's layout, where its shape leaves doubt."
    ),
    "images__fold": _switch("--fold-pixels", "Make the model itself take uint8 RGB pixels."),
    "board": _text(
        "--board",
        "BOARD",
        "From `edge boards`, or a TOML file. Default: the device's, or host.",
        shell_complete=among(boards, or_files=True),
    ),
    "runtime": _text(
        "--runtime",
        "RUNTIME",
        "native (the default), onnxruntime, luci or onert.",
        shell_complete=among(runtimes),
    ),
    "threads": _text("--threads", "N", "Default: the board's cores.", type=int),
    "toolchain": _text(
        "--toolchain",
        "NAME",
        "zig (the default), gcc, or a TOML file.",
        shell_complete=among(toolchains, or_files=True),
    ),
    "library": _text(
        "--library/--luci-library", "PATH", "Your own copy of the runtime's library.", type=PATH
    ),
    "tuning": _text("--tuning", "FILE", "What `edge tune` found. Default: MODEL.tuning.json.", type=PATH),
    "no_verify": _switch("--no-verify", "Do not compare with the source model on seeded inputs."),
    "devices": _text(
        "--device",
        "DEVICE",
        "local, emulator, [user@]host[:port], an SSH alias or a group.",
        multiple=True,
        shell_complete=among(devices),
    ),
    "ssh_config": _text("--ssh-config", "FILE", "As ssh -F.", type=PATH),
    "remote_dir": _text("--remote-dir", "DIR", "Where releases live on a device. Default: ~/.edgewright."),
    "accept_new_host_key": _switch("--accept-new-host-key", "Trust a host that was never seen before."),
    "after_activate": _text("--after-activate", "COMMAND", "Run on the device; its failure rolls back."),
    "limits__latency_ms": _text("--max-latency", "MS", "Fail if the median latency is higher.", type=float),
    "limits__memory_mb": _text("--max-memory", "MB", "Fail if the peak memory is higher.", type=float),
    "limits__error": _text(
        "--max-error", "SHARE", "Fail if the error, of the largest value, is higher.", type=float
    ),
    "limits__slowdown": _text(
        "--max-slowdown", "PERCENT", "What --baseline allows. Default: 10.", type=float
    ),
    "json": _switch("--json", "Print one JSON object."),
    "config": _text("--config", "FILE", f"Default: {CONFIG} in this folder, if it is there.", type=PATH),
}

READING = ("model", "name", "shapes", "fixed", "states", "trust", "operators")
IMAGES = tuple(name for name in _OPTIONS if name.startswith("images__"))
QUANTIZING = ("precision", "data", "labels", "budget", "all_integer", *IMAGES)
BUILDING = (
    *READING,
    "board",
    "runtime",
    "threads",
    "toolchain",
    "library",
    "tuning",
    "no_verify",
    *QUANTIZING,
)
CONNECTING = ("devices", "ssh_config", "remote_dir", "accept_new_host_key")
LIMITS = tuple(name for name in _OPTIONS if name.startswith("limits__"))

WEIGHTS = click.option(
    "--weights",
    type=click.Choice(["embed", "file"]),
    default="embed",
    help="For C and libraries: inside the code (the default), or in a file to map.",
)


def command(*examples: str) -> Callable[[Callable[..., Any]], click.Command]:
    """A command whose help ends with these lines. "\\b" stops click from joining them."""
    return click.command(epilog="\n  ".join([f"\b\nExample{'s' * (len(examples) > 1)}:", *examples]))


def shared(*names: str, use_config: bool = True) -> Decorator:
    """Gives a command these options, and --json and --config, all as its first argument: a Settings."""
    names = tuple(dict.fromkeys([*names, "json", *(["config"] if use_config else [])]))

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run(**arguments: Any) -> Any:
            flags: dict[str, Any] = {}
            for name in names:
                value = arguments.pop(name)
                table, _, key = name.partition("__")
                if value is not None and value is not False and value not in ((), {}):
                    given = list(value) if isinstance(value, tuple) else value
                    flags[table] = {**flags.get(table, {}), key: given} if key else given
            click.get_current_context().meta[WANTS_JSON] = "json" in flags
            found = Path(CONFIG) if use_config and Path(CONFIG).exists() else None
            config = flags.pop("config", found)
            with progress.command():
                return function(Settings.of(flags, config), **arguments)

        for name in reversed(names):
            if name == "model":
                click.argument("model", required=False, shell_complete=FILES)(run)
            else:
                flag, details = _OPTIONS[name]
                click.option(*flag.split("/"), name, **details)(run)
        return run

    return decorate

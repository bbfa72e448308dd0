"""The `edge` command: parses, calls the API and prints.

A command's module is imported only when it runs, and imports the API inside its function, so help is instant.
"""

import atexit
import gc
import importlib
import io
import sys
from typing import Any

import click

from edgewright import __version__
from edgewright.errors import EdgeError

# The module here that holds a function of the command's name, and its line in the help.
COMMANDS = {
    "init": ("init", "Write edge.toml, so that other commands need no arguments."),
    "inspect": ("inspect", "Show a model's or a package's inputs, layers and memory."),
    "convert": ("convert", "Write a model as ONNX, circle, .tflite, TOSA or C, or for an NPU."),
    "quantize": ("quantize", "Quantize a model to an accuracy budget."),
    "build": ("build", "Make a package, an installer or a C library."),
    "deploy": ("deploy", "Build, push, verify on the device, and activate."),
    "run": ("run", "Run one inference on a device."),
    "verify": ("verify", "Compare a device with the source model, layer by layer."),
    "profile": ("profile", "Measure latency, layers and memory on a device."),
    "tune": ("tune", "Time kernel variants on a device, and keep the winners."),
    "status": ("releases", "Show what each device runs."),
    "rollback": ("releases", "Go back to the release before."),
    "remove": ("releases", "Uninstall a model from a device."),
    "boards": ("boards", "List the known boards."),
    "doctor": ("doctor", "Show what this host or a device has and lacks."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:  # a shell is completing
                return None
            from edgewright.files import suggest

            ctx.fail(f"There is no command {cmd_name!r}. {suggest(cmd_name, COMMANDS)}")
        return getattr(importlib.import_module(f"{__name__}.{COMMANDS[cmd_name][0]}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # as stderr does, where the locale lacks a character
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except (EdgeError, OSError, MemoryError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            from edgewright.cli.output import report_failure

            report_failure(str(error) or "Out of memory.")
            sys.exit(error.exit_status if isinstance(error, EdgeError) else 1)
        except click.UsageError as error:
            if "--json" in sys.argv:
                from edgewright.cli.output import print_json

                print_json({"ok": False, "error": error.format_message()})
            raise


@click.group(cls=_Commands, name="edge", context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Take a trained model to a small device, and prove that it works there.

    \b
      edge deploy net.onnx --board rpi5 --device pi@raspberrypi.local
      edge profile net.onnx --device pi@raspberrypi.local

    Exit status: 0 done; 1 the job failed; 2 bad usage or bad input.
    """
    atexit.register(gc.freeze)  # or Python spends a silent second collecting torch's objects as it exits

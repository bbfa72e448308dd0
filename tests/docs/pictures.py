"""Remakes the README's pictures from real runs, as docs/testing.md says."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from rich.console import Console
from rich.text import Text

from browser import open_in_browser
from commands.terminal import Terminal
from devices.standin import StandIn
from small_models import DIGITS, DIGITS_DATA

PICTURES = Path(__file__).parents[2] / "docs/images"
EDGE = [sys.executable, "-m", "edgewright"]
ERASE_LINE = "\x1b[2K"
# rich's own frame loads a font from the web.
FRAME = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>text {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre }}
{styles}</style>
<defs>{lines}</defs>{chrome}<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""


def deploy(work):
    """What stays on a terminal after a deploy over SSH to the emulated machine."""
    arguments = "deploy digits.onnx --device pi --precision int8 --data digits.npz"
    for file in (DIGITS, DIGITS_DATA):
        shutil.copy(file, work)
    with StandIn(work / "machine", alias="pi") as board:
        (work / "edge.toml").write_text(f'ssh_config = "{board.config}"\n')
        environment = os.environ | {"EDGE_CACHE": str(work / "cache")}
        with Terminal([*EDGE, *arguments.split()], environment, cwd=work) as terminal:
            assert terminal.finish() == 0, terminal.drawn
    # The progress display erases itself before the results.
    screen = terminal.drawn.decode().rpartition(ERASE_LINE)[2].replace("\r", "").rstrip()
    console = Console(record=True, width=92, file=io.StringIO())
    console.print(Text(f"$ edge {arguments}\n", "bold green"))
    console.print(Text.from_ansi(screen))
    title = "Over SSH to an emulated Cortex-A76 machine"
    console.save_svg(str(PICTURES / "deploy.svg"), title=title, code_format=FRAME, unique_id="t")


def report(work, model):
    """The top of the page, for the model on this machine."""
    page = work / "report.html"
    options = ["--threads", "1", "--compare", "onnxruntime", "--remote-dir", work, "--report", page]
    subprocess.run([*EDGE, "profile", model, *options], check=True)
    open_in_browser(page, work / "page.png", (1250, 872))
    Image.open(work / "page.png").convert("RGB").quantize(128).save(PICTURES / "report.png", optimize=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"deploy": deploy, "report": report}[sys.argv[1]](Path(folder), *sys.argv[2:])

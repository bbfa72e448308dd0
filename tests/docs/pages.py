"""The manual's pages, and the snippets on them."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from edgewright.cli import COMMANDS, main

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@dataclass(frozen=True)
class Snippet:
    language: str
    text: str  # one command, or a whole block of another language
    where: str


def tokens(page):
    """Those of blocks, and of what is inside their lines."""
    for token in MarkdownIt("gfm-like", {"linkify": False}).parse(page.read_text()):
        yield from (token, *(token.children or ()))


def _commands(block, prompt=""):
    lines = (line.strip() for line in block.replace("\\\n", " ").splitlines())
    return [line.removeprefix(prompt) for line in lines if line and line.startswith(prompt)]


def snippets(page):
    """A block with no language holds commands if it starts with one, and else is a drawing, as `text` is."""
    for block in (token for token in tokens(page) if token.type in ("fence", "code_block")):
        language, where = block.info.strip(), f"{page.relative_to(ROOT)}:{block.map[0] + 1}"
        first = block.content.split()[0]
        if language in ("sh", "bash", "console") or (
            not language and (first == "edge" or shutil.which(first))
        ):
            commands = _commands(block.content, "$ " if language == "console" else "")
            yield from (Snippet("bash", command, where) for command in commands)
        elif language not in ("", "text"):
            yield Snippet(language, block.content, where)


def examples(command):
    """Those under a command's help."""
    block = re.split(r"Examples?:\n", main.get_command(None, command).epilog)[1]
    return [Snippet("bash", line, f"edge {command} --help") for line in _commands(block)]


#: What a reader follows from top to bottom, in one folder.
WALKS = {
    **{page.name: found for page in PAGES if (found := list(snippets(page)))},
    **{f"help of {command}": examples(command) for command in COMMANDS},
}

"""What the manual's prose names exists: pages, headings, files, commands, options and Python names."""

import re
from inspect import signature

import click
import pytest

import edgewright as ew
from docs.pages import PAGES, ROOT, tokens
from edgewright.cli import COMMANDS, main

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
FLAGS = {
    name: {flag for option in main.get_command(None, name).params for flag in option.opts if flag[0] == "-"}
    for name in COMMANDS
}


def anchors(page):
    """As GitHub makes them."""
    found = list(tokens(page))
    headings = (found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for token in tokens(page):
        if token.type in ("link_open", "image"):
            yield token.attrs.get("href") or token.attrs["src"]
        elif token.type in ("html_block", "html_inline"):
            yield from re.findall(r'(?:src|href)="(.*?)"', token.content)


def code(page):
    return [token.content for token in tokens(page) if token.type in ("code_inline", "fence")]


@each_page
def test_links_lead_somewhere(page):
    for link in (link for link in links(page) if "://" not in link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


def test_the_readme_quotes_the_measured_speed():
    measured = re.findall(
        r"^\| (fp32|int8) \| 1 \| (\S+) \| (\S+) \|", (ROOT / "docs/speed.md").read_text(), re.M
    )
    assert len(measured) == 2
    assert re.findall(r"^\| (fp32|int8) \| (\S+) \| (\S+) \|", PAGES[0].read_text(), re.M) == measured


@each_page
def test_files_of_the_repository_exist(page):
    named = re.findall(
        r"(?<![\w/.])(?:tests|examples|sdk|runners|boards|docs)/[\w/.-]*", " ".join(code(page))
    )
    assert [path for path in named if not (ROOT / path).exists()] == []


@each_page
def test_commands_options_and_python_names_exist(page):
    text = "\n".join(code(page))
    for command, rest in re.findall(r"^(?:\$ )?edge ([a-z]+)([^#'\n]*)", text, re.MULTILINE):
        assert set(re.findall(r" (--?[a-z-]+)", rest)) <= {"--help", *FLAGS[command]}, f"edge {command}{rest}"
    assert set(re.findall(r"\bew\.(\w+)", text)) <= set(dir(ew))
    for function, arguments in re.findall(r"\bew\.(\w+)\(([^()\n]*)", text):
        assert set(re.findall(r"(\w+)=", arguments)) <= set(signature(getattr(ew, function)).parameters), (
            function
        )


def test_every_option_is_in_the_manual():
    written = set(re.findall(r"--[a-z-]+", " ".join(text for page in PAGES for text in code(page))))
    options = (option for name in COMMANDS for option in main.get_command(None, name).params)
    assert {o.opts[-1] for o in options if isinstance(o, click.Option) and not written & set(o.opts)} == set()

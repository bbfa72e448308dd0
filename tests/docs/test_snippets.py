"""Every command and snippet of the manual and the help is run, unless exceptions.py says why not."""

import contextlib
import functools
import re
import shutil
import subprocess
import textwrap
from dataclasses import replace

import pytest

import edgewright as ew
from devices.sshd import Sshd
from devices.standin import StandIn
from docs.belongings import classifier
from docs.exceptions import CHANGED, NOT_RUN
from docs.pages import ROOT, WALKS
from docs.reader import Reader


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    """For what is made once. Its store has two releases of `net`, as on a device that has been in use."""
    folder = tmp_path_factory.mktemp("shelf")
    with ew.connect("local", remote_dir=folder / "store") as device:
        for seed in (1, 2):
            device.deploy(ew.build(ew.load(classifier(seed), name="net"))).close()
    return folder


@pytest.fixture(scope="module")
def server(shelf):
    with Sshd(shelf / "sshd") as running:
        yield running


@pytest.fixture(scope="module")
def pi(shelf):
    """Boots when it is first called."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda: stack.enter_context(StandIn(shelf / "pi")))


@functools.cache
def source_code():
    files = (file for pattern in ("sdk/**/*.py", "runners/**/*.[ch]") for file in ROOT.glob(pattern))
    return "\n".join(file.read_text() for file in files)


def is_quoted(snippet):
    """From Edgewright's own code, which has its own tests."""
    indented = (textwrap.indent(snippet.text, "    " * depth) for depth in range(3))
    return snippet.language in ("python", "c") and any(text in source_code() for text in indented)


def changed(snippet):
    text = snippet.text
    for pattern, replacement in CHANGED.items():
        text = re.sub(pattern, replacement, text)
    return replace(snippet, text=text)


@pytest.mark.slow
@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize("walk", WALKS)
def test_a_reader_can_follow(walk, tmp_path, shell_environment, shelf, server, pi):
    shutil.rmtree(server.store, ignore_errors=True)
    for store in (server.store, tmp_path / "home/.edgewright"):
        subprocess.run(["cp", "-a", shelf / "store", store], check=True)
    reader = Reader(tmp_path, shell_environment, shelf, server, pi)
    for snippet in WALKS[walk]:
        if not is_quoted(snippet) and not any(re.search(pattern, snippet.text) for pattern in NOT_RUN):
            reader.follow(changed(snippet))
    reader.finish()


@pytest.mark.parametrize("pattern", [*CHANGED, *NOT_RUN])
def test_each_exception_is_still_needed(pattern):
    assert any(re.search(pattern, snippet.text) for snippets in WALKS.values() for snippet in snippets)

"""A page in headless Chromium, which reaches for no network."""

import os
import subprocess
import tempfile

_QUIET = """disable-gpu disable-quic no-first-run disable-background-networking disable-component-update
    disable-sync"""


def open_in_browser(page, screenshot, size):
    """The page's DOM once it has loaded."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = ["headless", "dump-dom", "hide-scrollbars", *_QUIET.split(), f"user-data-dir={profile}"]
        flags += [f"screenshot={screenshot}", f"window-size={size[0]},{size[1]}"]
        flags += ["no-sandbox"] if os.geteuid() == 0 else []
        command = ["chromium", *(f"--{flag}" for flag in flags), page.as_uri()]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout

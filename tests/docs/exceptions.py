"""Where the tests do not follow the manual to the letter, and why. Each key is a pattern."""

#: Replacements, made in this order.
CHANGED = {
    # The examples' hosts are the tests' own servers on 127.0.0.1.
    r"\b\w+@(\w+)[\w.:-]*": r"\1",
    # The test's home folder.
    r"/home/pi/": "home/",
    # The app is not there to restart.
    r"\bsystemctl ": "echo ",
    # Debian's compiler stands in for a vendor's.
    r"/opt/sdk/bin/aarch64-poky-linux-gcc": "aarch64-linux-gnu-gcc",
    r"/opt/sdk/sysroots/\w+": "/",
    # A runtime takes half a minute to reach the emulated machine, which tests/devices sends each one to.
    r"--board rpi5 (--device pi --runtime)": r"\1",
    # An app's loop.
    r"while True:": "for _ in range(3):",
}

NOT_RUN = {
    r"^(sudo|micromamba|pip install) ": "It installs on this machine. tests/run installs what the tests use.",
    r"^export EDGE_QEMU=": "It names what the line before it installs.",
    r"^tests/run\b": "It is what runs this test.",
    r"^(\w+=\S+ )*(python )?tests/(benchmarks|docs)/": "It needs a quiet machine and downloaded models.",
    r"--luci-library ": "No registry has luci. tests/circle runs it where EDGE_LUCI_LIBRARY names it.",
}

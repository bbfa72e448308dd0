"""A program on a terminal of its own."""

import fcntl
import os
import select
import subprocess
import termios


class Terminal:
    """`drawn` is all that the program has written so far."""

    def __init__(self, command, env, kind="xterm", **options):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (40, 110))
        self.drawn, self._found = b"", 0
        self.process = subprocess.Popen(
            command,
            **{"stdin": theirs, "stdout": theirs, "stderr": theirs, **options},
            env=env | {"TERM": kind},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def _read(self):
        assert select.select([self._ours], [], [], 120)[0], self.drawn[-2000:]
        try:
            chunk = os.read(self._ours, 4096)
        except OSError:  # the other end has closed
            chunk = b""
        self.drawn += chunk
        return chunk

    def expect(self, text):
        """Waits for it, after what was last expected."""
        while (at := self.drawn.find(text.encode(), self._found)) < 0:
            assert self._read(), self.drawn[-2000:]
        self._found = at + len(text.encode())

    def type(self, keys):
        os.write(self._ours, keys.encode())

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._ours)[3] & termios.ECHO)

    def finish(self):
        """Its exit status."""
        while self._read():
            pass
        return self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

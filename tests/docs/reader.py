"""Does what a snippet says, as its reader would, in a folder of its own."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

from docs.belongings import FILES
from docs.pages import ROOT
from tosa.arm_tools import TOOLS

# The statements of a C snippet go into this, and must get scores for the image.
C_PROGRAM = """#include <string.h>
{includes}
static float image[3 * 224 * 224] = {{1}}, scores[10];
void use(const void *output, size_t bytes) {{ memcpy(scores, output, bytes); }}
int main(void) {{
{statements}
return scores[0] == 0;
}}
"""


class Reader:
    """Every SSH host is `server`, or in a snippet that is about a Pi 5, the emulated machine `pi()`."""

    def __init__(self, folder, environment, shelf, server, pi):
        self._folder, self._shelf, self._server, self._pi = folder, shelf, server, pi
        self._python = []
        (folder / ".venv").symlink_to(sys.prefix)
        # OpenSSH looks for its configuration in the account's home, whatever HOME says.
        wrapper = folder / "bin/ssh"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F "$SSH_TO" "$@"\n')
        wrapper.chmod(0o755)
        self._environment = environment | {
            "PATH": f"{wrapper.parent}:{environment['PATH']}:{TOOLS / 'bin'}",
            "ANSIBLE_SSH_ARGS": "-C",  # its default adds a socket, whose path would be too long here
        }

    def follow(self, snippet):
        self._fetch(snippet.text)
        languages = {"python": self._queue, "toml": self._toml, "c": self._c}
        assert snippet.language in (*languages, "bash", "zsh", "fish"), f"{snippet.where}: nothing runs it"
        languages.get(snippet.language, self._shell)(snippet)

    def finish(self):
        """A page's Python shares one process, and so comes last."""
        if self._python:
            script = f"import sys; sys.path.append({str(ROOT / 'tests')!r}); import runpy; "
            script += "runpy.run_module('docs.interpreter', run_name='__main__')"
            self._run([sys.executable, "-c", script], "Python", input=json.dumps(self._python))

    def _fetch(self, text):
        """But for what the snippet itself writes."""
        for name, make in FILES.items():
            if (
                re.search(rf"(?<!-o )(?<![\w./]){re.escape(name)}\b", text)
                and not (self._folder / name).exists()
            ):
                if not (self._shelf / name).exists():
                    make(self._shelf / name)
                subprocess.run(["cp", "-R", self._shelf / name, self._folder], check=True)

    def _route(self, text):
        about_a_pi = re.search(r"rpi5|\.run\b", text) and re.search(r"device|connect|inventory", text)
        machine = self._pi() if about_a_pi else self._server
        config = self._folder / f"{machine.alias}.ssh"
        config.write_text(machine.stanza(ConnectTimeout=60).replace(f"Host {machine.alias}", "Host *"))
        return {"SSH_TO": str(config)}

    def _run(self, command, where, about="", input=""):
        environment = self._environment | self._route(about)
        options = {"capture_output": True, "text": True, "timeout": 600}
        done = subprocess.run(command, cwd=self._folder, env=environment, input=input, **options)
        assert done.returncode == 0, f"{where}: {shlex.join(command)}\n{done.stdout}{done.stderr}"

    def _shell(self, snippet):
        command, on_device, _ = snippet.text.partition("# on the device")
        if on_device:
            files = shlex.join(word for word in shlex.split(command) if (self._folder / word).is_file())
            command = f"tar -c {files} | ssh pi {shlex.quote(f'tar -x && {command}')}"
        self._run([snippet.language, "-c", command], snippet.where, snippet.text)

    def _queue(self, snippet):
        self._python.append([snippet.text, snippet.where, self._route(snippet.text)])

    def _toml(self, snippet):
        """An edge.toml stays for the rest of the page."""
        keys = tomllib.loads(snippet.text)
        if "arch" in keys:
            name, command = "mine.toml", "edge deploy net.onnx --board mine.toml"
        elif "cc" in keys:
            name, command = "mine.toml", "edge build net.onnx --board rpi5 --toolchain mine.toml"
        else:
            name, command = "edge.toml", "edge deploy" + " net.onnx" * ("model" not in keys)
        (self._folder / name).write_text(snippet.text)
        self._fetch(command)
        self._run(["bash", "-c", command], snippet.where, snippet.text)

    def _c(self, snippet):
        lines = snippet.text.splitlines()
        includes = "\n".join(line for line in lines if line.startswith("#"))
        statements = "\n".join(line for line in lines if not line.startswith("#"))
        (self._folder / "main.c").write_text(C_PROGRAM.format(includes=includes, statements=statements))
        library, release = "edge build net.onnx -o host/libnet.a", "~/.edgewright/models/net/current"
        self._fetch(library)
        program = f"cc -Werror -I host -I {release} main.c host/libnet.a -pthread -lm -ldl"
        self._run(["bash", "-c", f"{library} && {program} && ./a.out"], snippet.where)

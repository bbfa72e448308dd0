"""SSH as people have it, against OpenSSH's server."""

import os
import pty
import shlex
import socket
import subprocess
import sys
import threading

import paramiko
import pytest

import edgewright as ew
from devices.sshd import Sshd, make_key, public, wait_until
from devices.toys import EDGE, Typist, X, edge, toy
from edgewright.devices.connection import Limits


def reaches(server, target=None, **options):
    with ew.connect(target or server.alias, ssh_config=server.config, **options) as device:
        return device.status() == []


def sign(authority, key, *flags):
    subprocess.run(["ssh-keygen", "-q", "-s", authority, "-I", "test", *flags, f"{key}.pub"], check=True)


def test_an_alias_behind_include_and_two_jumps(sshd, tmp_path):
    with Sshd(tmp_path / "a", "outer") as outer, Sshd(tmp_path / "b", "inner") as inner:
        (tmp_path / "more hosts").write_text(outer.stanza() + inner.stanza() + sshd.stanza())
        jump = "Match originalhost board\n  ProxyJump outer,inner\n"
        sshd.config.write_text(f'Include "{tmp_path}/more*"\n{jump}')
        with sshd.connect() as device:
            assert device.deploy(toy(weights_bytes=3 << 20)).run(X)["y"][0] == 2
        assert all("Accepted" in (server.folder / "sshd.log").read_text() for server in (outer, inner))
        inner.known_hosts.write_text(f"inner {public(outer.host_key)}\n")
        with pytest.raises(ew.EdgeError, match="inner has changed"):
            sshd.connect()


def test_jumps_in_a_circle_are_refused(sshd):
    sshd.config.write_text(
        sshd.stanza(ProxyJump="other") + "Host other\n  HostName 127.0.0.1\n  ProxyJump board\n"
    )
    with pytest.raises(ew.InputError, match="circle"):
        sshd.connect()


def test_proxy_command(sshd, tmp_path):
    (tmp_path / "direct").write_text(sshd.stanza())
    sshd.configure(ProxyCommand=f"ssh -F {tmp_path}/direct -W %h:%p board")
    assert reaches(sshd)
    sshd.configure(ProxyCommand="false")
    with pytest.raises(ew.EdgeError, match="Cannot reach"):
        sshd.connect()


@pytest.mark.parametrize("form", ["{user}@127.0.0.1:{port}", "ssh://{user}@[::ffff:127.0.0.1]:{port}"])
def test_a_user_an_address_and_a_port(sshd, form):
    """The second is an IPv6 address of this machine's loopback."""
    stanza = sshd.stanza(HostName=None, Port=None, User=None, HostKeyAlias=None)
    sshd.config.write_text(stanza.replace("Host board", "Host *"))
    target = form.format(user=sshd.user, port=sshd.port)
    assert reaches(sshd, target, accept_new_host_key=True)
    assert f"127.0.0.1]:{sshd.port} {public(sshd.host_key)}" in sshd.known_hosts.read_text()
    assert reaches(sshd, target)


@pytest.mark.parametrize(
    "target", ["-oProxyCommand=x", "a b", "", "host:99999", "$(x)@board", "me:secret@board"]
)
def test_a_name_that_is_no_device(target, sshd):
    with pytest.raises(ew.InputError) as refusal:
        ew.connect(target, ssh_config=sshd.config)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa", "rsa"])
def test_an_encrypted_key_and_its_certificate(sshd, tmp_path, kind):
    authority, key = make_key(tmp_path / "ca"), make_key(tmp_path / "locked", kind, "open sesame")
    sign(authority, key, "-n", sshd.user)
    sshd.authorized.write_text(f"cert-authority {public(authority)}\n")
    sshd.configure(IdentityFile=key)
    with pytest.raises(ew.EdgeError, match="needs its passphrase"):
        sshd.connect(prompts=Typist())
    typist = Typist("wrong", "open sesame")
    assert reaches(sshd, prompts=typist) and reaches(sshd, prompts=typist)
    assert len(typist.questions) == 2


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_the_agent_with_many_keys_and_a_certificate(sshd, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
    authority, key = make_key(tmp_path / "ca"), make_key(tmp_path / "mine", kind)
    sign(authority, key, "-n", sshd.user)
    with subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until((tmp_path / "agent").exists)
            subprocess.run(["ssh-add", "-q", key], check=True)
            key.unlink()
            sshd.configure(IdentityAgent=None, IdentityFile=tmp_path / "absent")
            for line in (public(key), f"cert-authority {public(authority)}"):
                sshd.authorized.write_text(f"{line}\n")
                assert reaches(sshd)
            sshd.configure(IdentityAgent=None, IdentityFile=tmp_path / "absent", IdentitiesOnly="yes")
            with pytest.raises(ew.EdgeError, match="refused the login"):
                sshd.connect()
            # More than the server lets anyone try: the one that is named must go first.
            others = [make_key(tmp_path / f"other{index}") for index in range(7)]
            subprocess.run(["ssh-add", "-q", *others], check=True)
            sshd.authorized.write_text(f"{public(others[-1])}\n")
            sshd.configure(IdentityAgent=None, IdentityFile=f"{others[-1]}.pub")
            assert reaches(sshd)
        finally:
            agent.kill()


def test_a_login_by_dialogue(sshd):
    """OpenSSH holds dialogues only through this machine's PAM, so the server here is paramiko's."""
    heard = []

    class Questioner(paramiko.ServerInterface):
        def get_allowed_auths(self, username):
            return "keyboard-interactive"

        def check_auth_interactive(self, username, submethods):
            return paramiko.InteractiveQuery("", "", ("Password: ", False), ("Code: ", True))

        def check_auth_interactive_response(self, responses):
            heard.append(responses)
            return paramiko.AUTH_SUCCESSFUL if responses == ["sesame", "123"] else paramiko.AUTH_FAILED

    def serve(listener):
        for _ in range(2):
            transport = paramiko.Transport(listener.accept()[0])
            transport.add_server_key(paramiko.PKey.from_path(sshd.host_key))
            transport.start_server(server=Questioner())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=(listener,), daemon=True).start()
        sshd.configure(Port=listener.getsockname()[1])
        with pytest.raises(ew.EdgeError, match="only be typed on a terminal"):
            sshd.connect(prompts=Typist())
        sshd.connect(prompts=Typist("wrong", "1\n", "sesame", "123\n")).close()
    assert heard == [["wrong", "1"], ["sesame", "123"]]


def test_a_banner_and_a_chatty_profile(tmp_path):
    (tmp_path / "banner").write_text("Authorised use only\n")
    noise = "head -c 3145728 /dev/zero | tr '\\0' E"
    chatter = tmp_path / "chatter"
    chatter.write_text(f'{noise} >&2 & {noise}; wait; printf "no newline"; eval "$SSH_ORIGINAL_COMMAND"')
    with Sshd(tmp_path / "sshd", settings=f"Banner {tmp_path}/banner\nForceCommand sh {chatter}") as sshd:
        with sshd.connect() as device:
            assert device.deploy(toy()).run(X)["y"][0] == 2
        chatter.write_text("echo This account is currently not available.")
        with sshd.connect() as device, pytest.raises(ew.EdgeError, match="currently not available"):
            device.status()


def test_an_unknown_key_is_refused_asked_about_or_accepted(sshd):
    fingerprint = subprocess.check_output(["ssh-keygen", "-lf", sshd.host_key], text=True).split()[1]
    sshd.known_hosts.write_text("# no line end")
    sshd.configure(HashKnownHosts="yes")
    refused = edge("status", *sshd.flags)
    assert (
        refused.returncode == 1
        and fingerprint in refused.stderr
        and "--accept-new-host-key" in refused.stderr
    )
    with pytest.raises(ew.EdgeError, match="not accepted"):
        sshd.connect(prompts=Typist("no"))
    assert "Accepted" not in (sshd.folder / "sshd.log").read_text()
    assert edge("status", *sshd.flags, "--accept-new-host-key").returncode == 0
    assert "board" not in sshd.known_hosts.read_text()
    assert reaches(sshd)
    sshd.ssh("true")  # OpenSSH reads what was written


@pytest.mark.slow
def test_questions_on_a_terminal(sshd, tmp_path):
    key = make_key(tmp_path / "locked", passphrase="open sesame")
    sshd.authorized.write_text(public(key))
    sshd.known_hosts.unlink()
    sshd.configure(IdentityFile=key)
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen([*EDGE, "status", *sshd.flags], start_new_session=True, **streams) as cli:
        os.close(theirs)
        screen = b""
        for question, answer in (
            (b"[yes/no]", b"yes\n"),
            (b"Passphrase", b"open sesame\n"),
            (b"(none)", b""),
        ):
            while question not in screen:
                screen += os.read(ours, 4096)
            os.write(ours, answer)
    os.close(ours)
    assert cli.returncode == 0 and b"SHA256:" in screen and b"sesame" not in screen


@pytest.mark.parametrize("other_kind", ["ed25519", "ecdsa"])
def test_a_changed_key_is_always_refused(sshd, tmp_path, other_kind):
    sshd.known_hosts.write_text(f"board {public(make_key(tmp_path / 'other', other_kind))}\n")
    sshd.configure(StrictHostKeyChecking="no")
    with pytest.raises(ew.EdgeError, match="has changed") as refusal:
        sshd.connect(accept_new_host_key=True, prompts=Typist("yes"))
    subprocess.run(shlex.split(str(refusal.value).rpartition("with: ")[2]), check=True, capture_output=True)
    assert reaches(sshd)


@pytest.mark.parametrize("where", ["known_hosts", "list", "krl"])
def test_a_revoked_key_is_always_refused(sshd, tmp_path, where):
    def revoke(key):
        if where == "known_hosts":
            sshd.known_hosts.write_text(f"board {public(sshd.host_key)}\n@revoked * {public(key)}\n")
            return
        (tmp_path / "revoked").write_text(public(key) + "\n")
        if where == "krl":
            subprocess.run(["ssh-keygen", "-qkf", tmp_path / "revoked", f"{key}.pub"], check=True)
        sshd.configure(RevokedHostKeys=tmp_path / "revoked")

    revoke(sshd.key)
    assert reaches(sshd)
    revoke(sshd.host_key)
    with pytest.raises(ew.EdgeError, match="revoked"):
        sshd.connect(accept_new_host_key=True)


def test_the_kind_of_host_key_that_is_known_is_the_one_asked_for(tmp_path):
    second = make_key(tmp_path / "second", "rsa")
    with Sshd(tmp_path / "sshd", settings=f"HostKey {second}") as sshd:
        sshd.known_hosts.write_text(f"board {public(second)}\n")
        assert reaches(sshd)


@pytest.mark.parametrize(
    ("flags", "lines", "refusal"),
    [
        (["-n", "board"], ["@cert-authority b* {ca}"], None),
        (["-n", "board"], ["board {host}"], None),
        (["-n", "other"], ["@cert-authority * {ca}"], "does not name board"),
        (["-V", "20200101:20200102"], ["@cert-authority * {ca}"], "expired"),
        ([], ["@cert-authority * {host}"], "not known"),
        ([], ["@cert-authority other {ca}"], "not known"),
        ([], ["@cert-authority * {ca}", "@revoked * {ca}"], "revoked"),
        ([], ["@cert-authority * {ca}", "@revoked * {host}"], "revoked"),
    ],
)
def test_host_certificates(tmp_path, flags, lines, refusal):
    server, authority = Sshd(tmp_path / "sshd"), make_key(tmp_path / "ca")
    sign(authority, server.host_key, "-h", *flags)
    server.settings = f"HostCertificate {server.host_key}-cert.pub"
    server.known_hosts.write_text("\n".join(lines).format(ca=public(authority), host=public(server.host_key)))
    with server:
        assert (server.ssh("true", check=False).returncode == 0) == (refusal is None)  # OpenSSH's own verdict
        if refusal is None:
            assert reaches(server)
        else:
            with pytest.raises(ew.EdgeError, match=refusal):
                server.connect()


def test_a_host_that_refuses_or_says_nothing(sshd, tmp_path):
    toy().save(tmp_path / "toy.edge")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        sshd.configure(Port=port.getsockname()[1])
        done = edge("deploy", tmp_path / "toy.edge", *sshd.flags)
        assert done.returncode == 1 and "Cannot reach board" in done.stderr and "refused" in done.stderr
        port.listen()
        with pytest.raises(ew.EdgeError, match="nothing there answered"):
            sshd.connect(limits=Limits(connect=0.3))
    assert edge("status", "--device", "board", "--ssh-config", tmp_path / "absent").returncode == 2


def test_paramiko_is_not_loaded_for_this_machine(tmp_path):
    code = f"import sys, edgewright as ew; ew.connect(remote_dir={str(tmp_path)!r}); print(*sys.modules)"
    assert "paramiko" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()

"""Commands for --runner: this Python, with changes to its ONNX Runtime, and an OpenSSH server of the test's own."""

import os
import pwd
import shlex
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

from harness import helper_program

# Stands in for the package, and wraps the real one.
WRAPPER = """
import os, pathlib, signal, sys, time
import onnx
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
here = pathlib.Path(__file__).parent
sys.path.remove(str(here))
del sys.modules["onnxruntime"]
import onnxruntime as ort

class Session(ort.InferenceSession):
    def __init__(self, path, settings, providers, **keywords):
        model = onnx.load(path)
        is_reduced = any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in model.graph.initializer)
{on_load}
        super().__init__(model.SerializeToString(), settings, providers, **keywords)

ort.InferenceSession = Session
{on_import}
"""


def python(folder, on_load=None, on_import=""):
    """Its temporary files go to folder/remote. `on_load` is run before each `model` is loaded, and may change it."""
    (folder / "remote").mkdir(exist_ok=True)
    words = ["env", "-u", "ORT_DISABLE_TELEMETRY", f"TMPDIR={folder / 'remote'}"]
    if on_load is not None:
        (folder / "wrapper").mkdir(exist_ok=True)
        on_load = textwrap.indent(textwrap.dedent(on_load), 8 * " ")
        (folder / "wrapper/onnxruntime.py").write_text(WRAPPER.format(on_load=on_load, on_import=on_import))
        words.append(f"PYTHONPATH={folder / 'wrapper'}")
    return shlex.join([*words, sys.executable])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def as_ordinary_user(folder):
    """The user's name, and what goes before the server's command.

    Root's server needs an account and a folder of the system's. So root becomes an ordinary user, in namespaces.
    """
    if os.getuid() != 0 or subprocess.run(["unshare", "-Urm", "true"], check=False).returncode != 0:
        return pwd.getpwuid(os.getuid()).pw_name, []
    (folder / "passwd").write_text(f"tester:*:1000:1000::{folder}:/bin/sh\n")
    script = 'mount --bind "$0" /etc/passwd && exec unshare --map-user=1000 --map-group=1000 "$@"'
    return "tester", ["unshare", "-Urm", "sh", "-c", script, folder / "passwd"]


@contextmanager
def ssh_server(folder):
    """Listens on loopback, and knows only keys that are made here. Gives the command that logs in."""
    folder.mkdir()
    for key in ("host", "client"):
        subprocess.run([helper_program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "server").write_text(
        f"""ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host
        AuthorizedKeysFile {folder}/client.pub
        AuthenticationMethods publickey
        PidFile none
        StrictModes no
        PermitUserRC no"""
    )
    user, prefix = as_ordinary_user(folder)
    (folder / "config").write_text(
        f"""Hostname 127.0.0.1
        Port {port}
        User {user}
        IdentityFile {folder}/client
        IdentitiesOnly yes
        IdentityAgent none
        UserKnownHostsFile {folder}/known
        GlobalKnownHostsFile none"""
    )
    log = Path(folder, "log")
    with subprocess.Popen([*prefix, helper_program("sshd"), "-D", "-f", folder / "server", "-E", log]) as server:
        try:
            wait_until(lambda: server.poll() is not None or (log.exists() and "listening" in log.read_text()))
            assert server.poll() is None, log.exists() and log.read_text()
            yield f"{helper_program('ssh')} -F {folder / 'config'} board"
        finally:
            server.terminate()

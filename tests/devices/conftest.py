import pytest

import edgewright as ew
from devices.sshd import Sshd


@pytest.fixture
def sshd(tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        yield server


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def local(store):
    with ew.connect("local", remote_dir=store) as device:
        yield device

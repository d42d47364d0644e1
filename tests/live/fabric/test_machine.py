"""What the machine lacks is named before anything starts."""

import pytest

from testbed.base.errors import InputError
from testbed.live import launch
from testbed.live.fabric import sandbox


def install_bmv2(script, tmp_path, monkeypatch):
    program = tmp_path / "simple_switch_grpc"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo --device-id --priority-queues", "without Thrift"),
        ("echo --device-id --thrift-port", "no priority queues"),
        ("echo 'libpi.so.0: cannot open shared object file' >&2; exit 127", "ends at once: libpi.so.0"),
    ],
)
def test_a_bmv2_that_cannot_shape_its_links_is_refused(script, message, tmp_path, monkeypatch):
    install_bmv2(script, tmp_path, monkeypatch)
    with pytest.raises(InputError, match=message):
        launch.choose_switch("bmv2")


def test_a_missing_bmv2_and_a_missing_tc_are_named_with_their_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="p4lang-bmv2"):
        launch.choose_switch("bmv2")
    monkeypatch.setattr(sandbox, "search_path", lambda: str(tmp_path))
    with pytest.raises(InputError, match="iproute2"):
        launch.choose_switch("embedded")

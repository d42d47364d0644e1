import os
import socket

import pytest

from testbed.base.errors import RunError
from testbed.live.fabric import sandbox

pytestmark = pytest.mark.live


def look_around(outside):
    outside.tell(outside.listeners[0].getsockname()[0])
    return sorted(filter(str.isdigit, os.listdir("/proc"))), [name for _, name in socket.if_nameindex()]


def fail(outside):
    raise RunError("as planned")


def vanish(outside):
    os._exit(0)


def test_work_sees_only_itself_and_its_listener_is_on_loopback():
    heard = []
    processes, interfaces = sandbox.call(look_around, heard.append, ports=[0])
    assert (processes, heard) == (["1", "2"], ["127.0.0.1"])
    assert not [name for name in interfaces if name.startswith(("eth", "en"))]


def test_its_error_and_its_death_reach_the_caller():
    with pytest.raises(RunError, match="as planned"):
        sandbox.call(fail)
    with pytest.raises(RunError, match="killed"):
        sandbox.call(vanish)

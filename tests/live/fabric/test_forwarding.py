import os
import socket

import pytest

from testbed.live.fabric import forwarding

OWNER, STRANGER = 60_001, 60_002


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        yield listening


def connect(listener, family, user):
    """A socket belongs to whoever made it."""
    before = os.geteuid()
    os.seteuid(user)
    try:
        client = socket.socket(family)
    except OSError:
        pytest.skip("needs IPv6")
    finally:
        os.seteuid(before)
    client.connect(
        ("127.0.0.1" if family == socket.AF_INET else "::ffff:127.0.0.1", listener.getsockname()[1])
    )
    return client


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be other users")
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6])
@pytest.mark.parametrize(("user", "admitted"), [(OWNER, True), (0, True), (STRANGER, False)])
def test_only_the_owner_and_root_are_admitted(listener, family, user, admitted):
    with connect(listener, family, user), listener.accept()[0] as connection:
        assert forwarding.Guard(OWNER).admits(connection) == admitted


def test_a_socket_that_was_closed_is_nobodys(listener):
    connect(listener, socket.AF_INET, os.geteuid()).close()
    with listener.accept()[0] as connection:
        assert not forwarding.Guard(os.geteuid()).admits(connection)

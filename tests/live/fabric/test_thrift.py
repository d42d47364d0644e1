"""The bytes are written by hand from Thrift's thrift-binary-protocol.md."""

import socket

import pytest

from testbed.base.errors import RunError
from testbed.live.fabric import thrift

REPLY = bytes.fromhex("80010002 00000001 6d 00000000")


@pytest.fixture
def ends():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        client = thrift.Client(socket.create_connection(listener.getsockname()))
        with listener.accept()[0] as server:
            yield client, server
        client.close()


def test_a_call_is_multiplexed_and_its_list_is_decoded(ends):
    client, server = ends
    server.sendall(REPLY + bytes.fromhex("0f 0000 0a 00000002 0000000000000007 ffffffffffffffff 00"))
    assert client.call("s", "m", thrift.i32(5), None, thrift.binary("ab")) == [7, -1]
    assert server.recv(100) == bytes.fromhex(
        "80010001 00000003 733a6d 00000000 08 0001 00000005 0b 0003 00000002 6162 00"
    )


def test_a_declared_exception_is_a_refusal_with_its_fields(ends):
    client, server = ends
    server.sendall(REPLY + bytes.fromhex("0c 0001 08 0001 00000002 00 00"))
    with pytest.raises(thrift.RefusedError) as caught:
        client.call("s", "m")
    assert caught.value.details == {1: 2}


def test_a_reply_that_is_cut_short_is_a_run_error(ends):
    client, server = ends
    server.sendall(REPLY[:6])
    server.shutdown(socket.SHUT_WR)
    with pytest.raises(RunError, match="did not answer m"):
        client.call("s", "m")

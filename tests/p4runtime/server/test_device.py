"""What only the embedded switch has: the in-process stub, and answers where BMv2 has none."""

from contextlib import closing, suppress

import grpc
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from p4.v1 import p4runtime_pb2 as pb

from testbed.engine.switch import P4Switch
from testbed.p4runtime.server.device import Device
from testbed.p4runtime.server.local import LocalStub
from tests.p4runtime.server.harness import (
    DEVICE_ID,
    ENTITIES,
    ID,
    INSERT,
    SetConfig,
    call,
    config_of,
    entry,
    exact,
    fails,
    frame,
)

ROUTE = entry("by_exact", exact(0), port=2)


class Local:
    def __init__(self):
        self.switch = P4Switch()
        self.stub = LocalStub(Device(DEVICE_ID, self.switch, lambda: 0))
        self.load(ENTITIES)

    def load(self, config, action=SetConfig.VERIFY_AND_COMMIT):
        self.stub.SetForwardingPipelineConfig(SetConfig(device_id=DEVICE_ID, action=action, config=config))

    def write(self, kind, entity, device_id=DEVICE_ID):
        self.stub.Write(pb.WriteRequest(device_id=device_id, updates=[{"type": kind, "entity": entity}]))

    def read(self, entity):
        (reply,) = self.stub.Read(pb.ReadRequest(device_id=DEVICE_ID, entities=[entity]))
        return list(reply.entities)

    def close(self):
        self.switch.close()


@pytest.fixture
def local():
    with closing(Local()) as made:
        yield made


def test_the_stub_writes_and_reads_with_no_arbitration(local):
    local.write(INSERT, ROUTE)
    assert local.switch.process(1, frame(1)) == [(2, frame(1))]
    assert local.read(entry("by_exact")) == [ROUTE]
    with fails("NOT_FOUND"):
        local.write(INSERT, ROUTE, device_id=DEVICE_ID + 1)


def test_a_counter_comes_as_an_array(local):
    local.switch.process(1, frame(8, a=2))
    cells = local.stub.counter_array(ID["seen"])
    assert cells.shape == (300, 2) and cells[:3].tolist() == [[0, 0], [0, 0], [1, 8]]


def test_digests_are_stamped_with_the_switchs_clock(local):
    local.write(
        INSERT, pb.Entity(digest_entry={"digest_id": ID["learned_t"], "config": {"max_list_size": 1}})
    )
    local.switch.process(1, frame(12), now_ns=5000)
    assert [message.digest.timestamp for message in local.stub.receive()] == [5000]
    assert local.stub.receive() == []


def test_reconciling_keeps_the_state_or_refuses_the_program(local):
    local.write(INSERT, ROUTE)
    local.switch.process(1, frame(8, a=2))
    local.load(ENTITIES, SetConfig.RECONCILE_AND_COMMIT)
    with fails("INVALID_ARGUMENT"):
        local.load(config_of("mirror"), SetConfig.RECONCILE_AND_COMMIT)
    assert local.switch.process(1, frame(1)) == [(2, frame(1))]
    assert local.stub.counter_array(ID["seen"])[2].tolist() == [1, 8]


def test_a_p4info_of_another_program_gives_errors_and_no_crash(local):
    local.load(
        pb.ForwardingPipelineConfig(
            p4info=ENTITIES.p4info, p4_device_config=config_of("mirror").p4_device_config
        )
    )
    with fails("UNKNOWN"):
        local.write(INSERT, ROUTE)
    with fails("INVALID_ARGUMENT"):
        local.read(pb.Entity(counter_entry={}))


SEEDS = [
    ROUTE,
    entry("by_priority", {"field_id": 2, "range": {"low": b"\1", "high": b"\2"}}, priority=3, port=1),
    entry(
        "by_group",
        exact(1),
        action={
            "action_profile_action_set": {
                "action_profile_actions": [{"action": call("forward", 1), "weight": 2}]
            }
        },
    ),
    pb.Entity(
        action_profile_member={"action_profile_id": ID["plain"], "member_id": 1, "action": call("forward", 1)}
    ),
    pb.Entity(
        action_profile_group={
            "action_profile_id": ID["plain"],
            "group_id": 1,
            "members": [{"member_id": 1, "weight": 1}],
        }
    ),
    pb.Entity(direct_counter_entry={"table_entry": ROUTE.table_entry, "data": {"byte_count": -1}}),
    pb.Entity(
        meter_entry={
            "meter_id": ID["limits"],
            "index": {"index": 1},
            "config": {"cir": 1, "pir": -1, "pburst": -1},
        }
    ),
    pb.Entity(
        packet_replication_engine_entry={
            "clone_session_entry": {"session_id": 1, "replicas": [{"egress_port": 1}]}
        }
    ),
]
CHANGES = st.tuples(st.integers(0, 4), st.sampled_from(SEEDS), st.integers(0, 60), st.integers(0, 255))


@given(st.lists(CHANGES, min_size=10, max_size=30))
def test_a_damaged_entity_is_served_or_refused_with_a_status(changes):
    with closing(Local()) as local:
        for kind, seed, place, byte in changes:
            data = bytearray(seed.SerializeToString())
            data[place : place + 1] = [byte] if place < len(data) else []
            with suppress(DecodeError):
                seed = pb.Entity.FromString(bytes(data))
            with suppress(grpc.RpcError):
                local.write(kind, seed)
            with suppress(grpc.RpcError):
                local.read(seed)
        assert len(local.read(pb.Entity(table_entry={}))) >= 2
        assert local.switch.process(1, frame(4)) == [(2, frame(4))]

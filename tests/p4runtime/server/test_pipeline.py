import subprocess
import sys

from p4.v1 import p4runtime_pb2 as pb

from testbed.base.protobuf import varint
from tests.p4runtime.server.harness import (
    DEADLINE_S,
    DEVICE_ID,
    ENTITIES,
    INSERT,
    PROGRAMS,
    SetConfig,
    config_of,
    entry,
    exact,
    fails,
    frame,
)

GetConfig = pb.GetForwardingPipelineConfigRequest
MIRROR = config_of("mirror")
ROUTE = entry("by_exact", exact(0), port=2)


def get(p4, response_type):
    return p4.stub.GetForwardingPipelineConfig(
        GetConfig(device_id=DEVICE_ID, response_type=response_type)
    ).config


def test_a_switch_with_no_program_only_tells_its_version(bare):
    assert bare.stub.Capabilities(pb.CapabilitiesRequest()).p4runtime_api_version == "1.3.0"
    for attempt in (
        lambda: bare.read(ROUTE),
        lambda: bare.batch((INSERT, ROUTE)),
        lambda: get(bare, GetConfig.ALL),
    ):
        with fails("FAILED_PRECONDITION"):
            attempt()


def test_the_configuration_reads_back_in_parts(bare):
    info, device, cookie = ENTITIES.p4info, ENTITIES.p4_device_config, {"cookie": 42}
    config = pb.ForwardingPipelineConfig
    bare.load(config(p4info=info, p4_device_config=device, cookie=cookie))
    assert get(bare, GetConfig.ALL) == config(p4info=info, p4_device_config=device, cookie=cookie)
    assert get(bare, GetConfig.COOKIE_ONLY) == config(cookie=cookie)
    assert get(bare, GetConfig.P4INFO_AND_COOKIE) == config(p4info=info, cookie=cookie)
    assert get(bare, GetConfig.DEVICE_CONFIG_AND_COOKIE) == config(p4_device_config=device, cookie=cookie)


def test_a_new_program_replaces_the_old_one_and_all_its_state(p4):
    group = {"multicast_group_entry": {"multicast_group_id": 1, "replicas": [{"egress_port": 4}]}}
    p4.write(INSERT, ROUTE, pb.Entity(packet_replication_engine_entry=group))
    p4.load(MIRROR, SetConfig.VERIFY)
    assert p4.ports(frame(1), port=6) == [2]
    p4.load(MIRROR)
    assert p4.ports(frame(1), port=6) == [6]
    p4.load(ENTITIES)
    assert p4.ports(frame(1)) == p4.read(entry("by_exact")) == []
    assert p4.read(pb.Entity(packet_replication_engine_entry={"multicast_group_entry": {}})) == []
    if p4.switch.name == "embedded":  # BMv2 goes on using a group that P4Runtime no longer shows
        assert p4.ports(frame(10, b=1)) == []


def test_a_saved_program_takes_writes_while_the_old_one_forwards(bare):
    bare.load(MIRROR)
    bare.load(ENTITIES, SetConfig.VERIFY_AND_SAVE)
    bare.write(INSERT, ROUTE)
    assert bare.ports(frame(1), port=6) == [6]
    bare.load(action=SetConfig.COMMIT)
    assert bare.ports(frame(1), port=6) == [2]
    assert bare.read(entry("by_exact")) == [ROUTE]


def test_a_bad_request_leaves_the_program_running(p4):
    p4.write(INSERT, ROUTE)
    truncated = pb.ForwardingPipelineConfig(
        p4info=MIRROR.p4info, p4_device_config=MIRROR.p4_device_config[:300]
    )
    with fails("INVALID_ARGUMENT"):
        p4.load(MIRROR, SetConfig.UNSPECIFIED)
    with fails(p4.code("INVALID_ARGUMENT")):
        p4.load(action=SetConfig.COMMIT)
    with fails(p4.code("INVALID_ARGUMENT")):
        p4.load(truncated)
    assert p4.ports(frame(1)) == [2]


def test_the_tutorials_wrapped_device_config_loads(bare):
    wrapped = b"\x08\x01\x1a" + varint(len(MIRROR.p4_device_config)) + MIRROR.p4_device_config
    bare.load(pb.ForwardingPipelineConfig(p4info=MIRROR.p4info, p4_device_config=wrapped))
    assert bare.ports(frame(1), port=6) == [6]


def test_the_interactive_shell_loads_a_program_and_writes_and_reads(bare, tmp_path):
    typed = """
te = table_entry["by_exact"](action="forward")
te.match["hdr.test.b"] = "5"
te.action["port"] = "3"
te.insert()
mc = multicast_group_entry(2).add(4).add(5)
mc.insert()
table_entry["by_exact"].read(lambda e: print("port", e.action["port"].value))
print("cells", len(list(counter_entry["seen"].read())))
"""
    files = f"{PROGRAMS / 'entities.p4info.txtpb'},{PROGRAMS / 'entities.json'}"
    command = [sys.executable, "-m", "p4runtime_sh", "--grpc-addr", bare.switch.address, "--config", files]
    shell = subprocess.run(
        [*command, "--device-id", str(DEVICE_ID), "--election-id", "0,1"],
        input=typed,
        env={"HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=DEADLINE_S,
    )
    assert "port b'\\x03'" in shell.stdout and "cells 300" in shell.stdout, shell.stdout + shell.stderr
    assert (bare.ports(frame(1, b=5)), bare.ports(frame(10, b=2))) == ([3], [4, 5])

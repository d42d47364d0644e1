"""A bare P4Runtime controller, and the two switches that the same tests run against."""

import queue
import shutil
import socket
import struct
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import grpc
import pytest
from google.protobuf import text_format
from google.rpc import code_pb2, status_pb2
from p4.config.v1 import p4info_pb2
from p4.v1 import p4runtime_pb2 as pb
from p4.v1 import p4runtime_pb2_grpc

from testbed.engine.switch import P4Switch
from testbed.live.fabric.children import Child
from testbed.p4runtime.server.device import Device
from testbed.p4runtime.server.server import Server
from testbed.stf.dataplane import Dataplane

PROGRAMS = Path(__file__).parent / "programs"
DEVICE_ID, CPU_PORT, DEADLINE_S = 7, 255, 60
INSERT, MODIFY, DELETE = pb.Update.INSERT, pb.Update.MODIFY, pb.Update.DELETE
SetConfig = pb.SetForwardingPipelineConfigRequest


def config_of(name):
    info = text_format.Parse(
        (PROGRAMS / f"{name}.p4info.txtpb").read_text(), p4info_pb2.P4Info(), allow_unknown_field=True
    )
    return pb.ForwardingPipelineConfig(p4info=info, p4_device_config=(PROGRAMS / f"{name}.json").read_bytes())


def ids_of(info):
    kinds = (
        info.tables,
        info.actions,
        info.action_profiles,
        info.counters,
        info.meters,
        info.registers,
        info.digests,
    )
    return {item.preamble.name.rpartition(".")[2]: item.preamble.id for kind in kinds for item in kind}


ENTITIES = config_of("entities")
ID = ids_of(ENTITIES.p4info)


def frame(part, a=0, b=0, c=0):
    return struct.pack("!BIHB", part, a, b, c)


def short(value):
    return value.to_bytes((value.bit_length() + 7) // 8 or 1, "big")


def call(name, *arguments):
    params = [{"param_id": number, "value": short(value)} for number, value in enumerate(arguments, 1)]
    return {"action_id": ID[name], "params": params}


def entry(table, *match, port=None, **fields):
    """A table entry, which forwards to `port` if that is given."""
    if port is not None:
        fields["action"] = {"action": call("forward", port)}
    return pb.Entity(table_entry={"table_id": ID[table], "match": match, **fields})


def exact(value):
    return {"field_id": 1, "exact": {"value": short(value)}}


class Embedded:
    """The embedded switch behind its gRPC server, with no network around it."""

    name = "embedded"

    def __init__(self):
        self.skipped_ns = 0
        self._to_controller, self._to_ports = [], queue.SimpleQueue()
        self._switch, self._lock, self._start_ns = P4Switch(), threading.Lock(), time.monotonic_ns()
        self._server = Server(Device(DEVICE_ID, self._switch, self._now_ns, self))
        self.address = self._server.address

    def _now_ns(self):
        return time.monotonic_ns() - self._start_ns + self.skipped_ns

    def _process(self, port, data):
        with self._lock:
            sent = self._switch.process(port, data, self._now_ns())
        self._to_controller += [data for port, data in sent if port == CPU_PORT]
        return [each for each in sent if each[0] != CPU_PORT]

    def send(self, data):
        self._to_ports.put(self._process(CPU_PORT, data))

    def take(self):
        taken, self._to_controller = self._to_controller, []
        return taken

    def exchange(self, port, data):
        sent = self._process(port, data)
        self._server.pump()
        return sent

    def sent_after(self, action):
        action()
        return self._to_ports.get(timeout=DEADLINE_S)

    def wait(self, seconds):
        self.skipped_ns += int(seconds * 1e9)
        self._server.pump()

    def close(self):
        self._server.close()
        self._switch.close()


class Bmv2:
    """simple_switch_grpc with no network of its own, reached through Unix sockets."""

    name = "bmv2"

    def __init__(self):
        self._folder = Path(tempfile.mkdtemp())
        self.address, self._frames = f"unix:{self._folder}/control", f"unix:{self._folder}/frames"
        command = ["unshare", "-rn", "simple_switch_grpc", "--no-p4", "--device-id", str(DEVICE_ID), "--"]
        command += ["--grpc-server-addr", self.address, "--dp-grpc-server-addr", self._frames]
        self._child = Child("BMv2", [*command, "--cpu-port", str(CPU_PORT)], self._folder / "log")
        with socket.socket(socket.AF_UNIX) as probe:
            while probe.connect_ex(str(self._folder / "control")):
                self._child.check(wait_s=0.01)
        self._dataplane = Dataplane(self._frames, DEVICE_ID)

    def exchange(self, port, data):
        return self._dataplane.exchange(port, data)

    def sent_after(self, action):
        """Frames that are sent while no stream is open are lost, so this holds one open until the first."""
        requests = queue.SimpleQueue()
        requests.put(b"\x10%c\x22\x08%b" % (DEVICE_ID, frame(0)))
        with grpc.insecure_channel(self._frames) as channel:
            stream = channel.stream_stream("/p4.bm.DataplaneInterface/PacketStream")
            replies = stream(iter(requests.get, None), timeout=DEADLINE_S)
            next(replies)
            action()
            first = next(replies)
            requests.put(None)
            return [(reply[3], reply[6:]) for reply in (first, *replies)]

    def wait(self, seconds):
        time.sleep(seconds)

    def close(self):
        self._dataplane.close()
        self._child.close()
        shutil.rmtree(self._folder)


SWITCHES = [pytest.param(Embedded, id="embedded"), pytest.param(Bmv2, id="bmv2", marks=pytest.mark.bmv2)]


class Stream:
    """One controller's StreamChannel."""

    def __init__(self, stub):
        self._requests = queue.SimpleQueue()
        self._replies = stub.StreamChannel(iter(self._requests.get, None), timeout=DEADLINE_S)

    def send(self, **fields):
        self._requests.put(pb.StreamMessageRequest(**fields))

    def receive(self):
        return next(self._replies)

    def bid(self, election_id, device_id=DEVICE_ID, **fields):
        """Whether this stream is now primary, and the primary's election id."""
        self.send(arbitration={"device_id": device_id, "election_id": {"low": election_id}, **fields})
        return self.standing()

    def standing(self):
        update = self.receive().arbitration
        assert update.status.code in (code_pb2.OK, code_pb2.ALREADY_EXISTS)
        return update.status.code == code_pb2.OK, update.election_id.low

    def close(self):
        self._requests.put(None)
        with suppress(grpc.RpcError):
            list(self._replies)


class Controller:
    """Calls that give codes by name."""

    def __init__(self, switch, stack):
        self.switch, self._stack = switch, stack
        self.stub = p4runtime_pb2_grpc.P4RuntimeStub(
            stack.enter_context(grpc.insecure_channel(switch.address))
        )
        self.identity = {"device_id": DEVICE_ID}

    def stream(self):
        return self._stack.enter_context(closing(Stream(self.stub)))

    def become_primary(self):
        stream = self.stream()
        assert stream.bid(1) == (True, 1)
        self.identity["election_id"] = {"low": 1}
        return stream

    def load(self, config=None, action=SetConfig.VERIFY_AND_COMMIT):
        request = SetConfig(action=action, config=config, **self.identity)
        self.stub.SetForwardingPipelineConfig(request, timeout=DEADLINE_S)

    def batch(self, *updates, **fields):
        """The code of each (type, entity)."""
        updates = [pb.Update(type=kind, entity=entity) for kind, entity in updates]
        try:
            self.stub.Write(pb.WriteRequest(updates=updates, **self.identity | fields), timeout=DEADLINE_S)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNKNOWN:
                raise
            status = status_pb2.Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"])
            return [
                code_pb2.Code.Name(pb.Error.FromString(each.value).canonical_code) for each in status.details
            ]
        return ["OK"] * len(updates)

    def attempt(self, kind, entity):
        return self.batch((kind, entity))[0]

    def write(self, kind, *entities):
        assert self.batch(*((kind, entity) for entity in entities)) == ["OK"] * len(entities)

    def read(self, *entities):
        replies = self.stub.Read(pb.ReadRequest(device_id=DEVICE_ID, entities=entities), timeout=DEADLINE_S)
        return [entity for reply in replies for entity in reply.entities]

    def ports(self, data, port=1):
        """Where a frame goes."""
        return sorted(out for out, _ in self.switch.exchange(port, data))

    def code(self, specified):
        """BMv2 answers UNKNOWN for what its target refuses; the embedded switch gives the specified code."""
        return "UNKNOWN" if self.switch.name == "bmv2" else specified


@contextmanager
def controlling(switch):
    with ExitStack() as stack:
        yield Controller(switch, stack)


@contextmanager
def fails(code):
    with pytest.raises(grpc.RpcError) as raised:
        yield
    assert raised.value.code().name == code

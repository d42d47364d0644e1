"""One embedded switch as a P4Runtime device. It does no I/O, and leaves arbitration to its caller."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Protocol

from google.protobuf.message import DecodeError
from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.base.errors import Error
from testbed.base.protobuf import message_class
from testbed.engine.switch import P4Switch
from testbed.p4 import cgen
from testbed.p4runtime.server.pipeline import Pipeline, Query
from testbed.p4runtime.server.status import Code, StatusError, invalid, switch_refusals

API_VERSION = "1.3.0"  # as BMv2 answers
IDLE_SWEEP_NS = 1_000_000_000  # BMv2 looks for idle entries once a second

_Set = pb.SetForwardingPipelineConfigRequest
_Get = pb.GetForwardingPipelineConfigRequest
# The P4 tutorials' controller still wraps the JSON in p4.tmp.P4DeviceConfig.
_DeviceConfig = message_class("DeviceConfig", program=(3, "bytes"))


class CpuPort(Protocol):
    """The port through which packet-out enters a switch and packet-in leaves it."""

    def send(self, frame: bytes) -> None:
        """Give the switch a frame."""

    def take(self) -> list[bytes]:
        """The frames that the switch has sent since the last call."""


@dataclass(frozen=True)
class _Config:
    info: p4info.P4Info
    device_config: bytes
    cookie: int | None
    program: cgen.Program | None  # None keeps the one that the switch runs


@dataclass(frozen=True)
class _Saved:
    """A program that takes writes on a switch of its own, while the old one forwards until COMMIT."""

    config: _Config
    switch: P4Switch
    pipeline: Pipeline
    updates: list[pb.Update] = field(default_factory=list)


class Device:
    """The calls of P4Runtime, from any thread. `clock` gives the switch's own time in nanoseconds."""

    def __init__(
        self, device_id: int, switch: P4Switch, clock: Callable[[], int], cpu: CpuPort | None = None
    ) -> None:
        self.id = device_id
        self._switch = switch
        self._clock = clock
        self._cpu = cpu
        self.lock = threading.Lock()  # held while the switch may change its program
        self._config: _Config | None = None
        self._running: Pipeline | None = None
        self._saved: _Saved | None = None
        self._swept_ns = 0

    def check_id(self, device_id: int) -> None:
        """Refuse a request that is meant for another switch."""
        if device_id != self.id:
            raise StatusError(Code.NOT_FOUND, f"this switch is device {self.id}, not {device_id}")

    def set_pipeline(self, request: pb.SetForwardingPipelineConfigRequest) -> None:
        """Verify, save or commit a program (specification, section 14)."""
        self.check_id(request.device_id)
        if request.action == _Set.UNSPECIFIED or request.action not in _Set.Action.values():
            raise invalid("the request needs an action, such as VERIFY_AND_COMMIT")
        with _refusing():
            config = None if request.action == _Set.COMMIT else _read_config(request.config)
            if request.action != _Set.VERIFY:
                with self.lock:
                    self._configure(request.action, config)

    def load(self, info: p4info.P4Info, device_config: bytes) -> None:
        """VERIFY_AND_COMMIT, for a caller that will not change `info`."""
        with _refusing(), self.lock:
            self._configure(
                _Set.VERIFY_AND_COMMIT, _Config(info, device_config, None, _parse_program(device_config))
            )

    def get_pipeline(self, request: pb.GetForwardingPipelineConfigRequest) -> pb.ForwardingPipelineConfig:
        """The parts of the configuration that the request asks for."""
        self.check_id(request.device_id)
        with self.lock:
            self._pipeline()
            config = self._saved.config if self._saved else self._config
        assert config
        if request.response_type not in _Get.ResponseType.values():
            raise invalid(f"{request.response_type} is not a response type")
        message = pb.ForwardingPipelineConfig()
        if request.response_type in (_Get.ALL, _Get.P4INFO_AND_COOKIE):
            message.p4info.CopyFrom(config.info)
        if request.response_type in (_Get.ALL, _Get.DEVICE_CONFIG_AND_COOKIE):
            message.p4_device_config = config.device_config
        if config.cookie is not None:
            message.cookie.CopyFrom(pb.ForwardingPipelineConfig.Cookie(cookie=config.cookie))
        return message

    def write(self, request: pb.WriteRequest) -> None:
        """Apply a batch of updates."""
        self.check_id(request.device_id)
        if request.atomicity != pb.WriteRequest.CONTINUE_ON_ERROR:
            self._pipeline()
            raise StatusError(Code.UNIMPLEMENTED, "as on BMv2, the only atomicity is CONTINUE_ON_ERROR")
        self.apply(request.updates)

    def apply(self, updates: Sequence[pb.Update]) -> None:
        """The updates of a batch."""
        with self.lock:
            if self._saved:
                self._saved.updates.extend(pb.WriteRequest(updates=updates).updates)
            self._pipeline().write(updates)

    def read(self, device_id: int, query: Query) -> bytes:
        """A serialised ReadResponse."""
        self.check_id(device_id)
        with self.lock, switch_refusals():
            return self._pipeline().read(query)

    def raw_counter(self, counter_id: int) -> bytes:
        """See `Counters.raw`."""
        with self.lock, switch_refusals():
            return self._pipeline().counters.raw(counter_id)

    def send(self, request: pb.StreamMessageRequest) -> None:
        """Take a packet-out or a digest's acknowledgement. As on BMv2, a bad one is dropped in silence."""
        with self.lock, suppress(StatusError):
            if self._running and self._cpu and request.HasField("packet"):
                self._cpu.send(self._running.packet_out.to_frame(request.packet))
            elif self._running and request.HasField("digest_ack"):
                self._running.digests.acknowledge(request.digest_ack)

    def poll(self) -> list[pb.StreamMessageResponse]:
        """The packet-ins, digests and idle timeouts since the last call."""
        with self.lock:
            pipeline, now_ns = self._running, self._clock()
            if pipeline is None:
                return []
            packets = map(pipeline.packet_in.from_frame, self._cpu.take() if self._cpu else ())
            messages = [pb.StreamMessageResponse(packet=packet) for packet in packets if packet is not None]
            for digests in pipeline.digests.collect(now_ns):
                messages.append(pb.StreamMessageResponse(digest=digests))
            if now_ns - self._swept_ns >= IDLE_SWEEP_NS:
                self._swept_ns = now_ns
                if idle := pipeline.idle_entries():
                    notification = pb.IdleTimeoutNotification(table_entry=idle, timestamp=now_ns)
                    messages.append(pb.StreamMessageResponse(idle_timeout_notification=notification))
            return messages

    def _pipeline(self) -> Pipeline:
        pipeline = self._saved.pipeline if self._saved else self._running
        if pipeline is None:
            raise StatusError(Code.FAILED_PRECONDITION, "the switch has no forwarding pipeline config yet")
        return pipeline

    def _configure(self, action: int, config: _Config | None) -> None:
        if config is None:
            self._commit_saved()
        elif self._saved:
            raise StatusError(Code.FAILED_PRECONDITION, "a saved config is waiting; COMMIT it first")
        elif config.program is None and not (action == _Set.VERIFY_AND_COMMIT and self._switch.program):
            raise invalid("p4_device_config is empty; it must hold the BMv2 JSON that p4c wrote")
        elif action == _Set.VERIFY_AND_SAVE:
            switch = P4Switch(config.program)
            self._saved = _Saved(config, switch, Pipeline(config.info, switch, self._clock))
        elif action == _Set.RECONCILE_AND_COMMIT and self._running:
            self._reconcile(config, self._running.state())
        else:
            self._commit(config)

    def _commit(self, config: _Config) -> Pipeline:
        if config.program:
            self._switch.load(config.program)
        elif self._running and self._config and self._config.info == config.info:
            self._config = config
            return self._running
        if self._running:
            self._running.replication.clear()
        self._config, self._running = config, Pipeline(config.info, self._switch, self._clock)
        return self._running

    def _commit_saved(self) -> None:
        if self._saved is None:
            raise invalid("there is no saved config to commit; send VERIFY_AND_SAVE first")
        saved, self._saved = self._saved, None
        saved.switch.close()
        with suppress(StatusError):  # the same updates were refused, and reported, when they were written
            self._commit(saved.config).write(saved.updates)

    def _reconcile(self, config: _Config, state: list[pb.Update]) -> None:
        trial = P4Switch(config.program)
        try:
            Pipeline(config.info, trial, self._clock).write(state)
        except StatusError as error:
            raise invalid(f"the new program cannot keep the forwarding state: {error.details()}") from None
        finally:
            trial.close()
        self._commit(config).write(state)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise invalid(str(error)) from None


def _read_config(message: pb.ForwardingPipelineConfig) -> _Config:
    cookie = message.cookie.cookie if message.HasField("cookie") else None
    info = _parse_info(message.p4info.SerializeToString())
    return _Config(info, message.p4_device_config, cookie, _parse_program(message.p4_device_config))


@lru_cache(maxsize=8)
def _parse_info(data: bytes) -> p4info.P4Info:
    """The switches of a fabric share one copy."""
    return p4info.P4Info.FromString(data)


@lru_cache(maxsize=8)
def _parse_program(device_config: bytes) -> cgen.Program | None:
    text = device_config
    if not text.lstrip().startswith(b"{"):
        with suppress(DecodeError):
            text = _DeviceConfig.FromString(text).program
    return cgen.parse(text, source="p4_device_config") if text else None

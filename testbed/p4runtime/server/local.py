"""A P4Runtime stub for a switch in this process: no socket, no thread and no arbitration."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from p4.config.v1 import p4info_pb2 as p4info
from p4.v1 import p4runtime_pb2 as pb

from testbed.p4runtime.server.device import API_VERSION, Device
from testbed.p4runtime.server.pipeline import parse_read, to_query


class LocalStub:
    """The calls of gRPC's P4RuntimeStub, which raise grpc.RpcError as those do. The caller is always primary.

    `send` and `receive` stand for StreamChannel.
    """

    def __init__(self, device: Device) -> None:
        self._device = device

    def Write(self, request: pb.WriteRequest, timeout: float | None = None) -> pb.WriteResponse:  # noqa: N802
        """Apply a batch of updates."""
        self._device.write(request)
        return pb.WriteResponse()

    def Read(self, request: pb.ReadRequest, timeout: float | None = None) -> Iterator[pb.ReadResponse]:  # noqa: N802
        """Read entities."""
        yield pb.ReadResponse.FromString(self._device.read(request.device_id, to_query(request.entities)))

    def SetForwardingPipelineConfig(  # noqa: N802
        self, request: pb.SetForwardingPipelineConfigRequest, timeout: float | None = None
    ) -> pb.SetForwardingPipelineConfigResponse:
        """Load a program."""
        self._device.set_pipeline(request)
        return pb.SetForwardingPipelineConfigResponse()

    def GetForwardingPipelineConfig(  # noqa: N802
        self, request: pb.GetForwardingPipelineConfigRequest, timeout: float | None = None
    ) -> pb.GetForwardingPipelineConfigResponse:
        """The loaded program."""
        return pb.GetForwardingPipelineConfigResponse(config=self._device.get_pipeline(request))

    def Capabilities(  # noqa: N802
        self, request: pb.CapabilitiesRequest, timeout: float | None = None
    ) -> pb.CapabilitiesResponse:
        """The version of P4Runtime."""
        return pb.CapabilitiesResponse(p4runtime_api_version=API_VERSION)

    def load(self, info: p4info.P4Info, device_config: bytes) -> None:
        """See `Device.load`."""
        self._device.load(info, device_config)

    def apply(self, updates: Sequence[pb.Update]) -> None:
        """See `Device.apply`."""
        self._device.apply(updates)

    def send(self, request: pb.StreamMessageRequest) -> None:
        """Send a packet-out or a digest's acknowledgement."""
        self._device.send(request)

    def receive(self) -> list[pb.StreamMessageResponse]:
        """The packet-ins, digests and idle timeouts since the last call."""
        return self._device.poll()

    def read_raw(self, request: bytes) -> list[bytes]:
        """Read, from and to serialised messages. The parse of a repeated request is kept."""
        return [self._device.read(*parse_read(request))]

    def counter_array(self, counter_id: int) -> NDArray[np.uint64]:
        """A whole counter, with a row of packets and bytes for each cell. It takes no protobuf."""
        return np.frombuffer(self._device.raw_counter(counter_id), dtype=np.uint64).reshape(-1, 2)

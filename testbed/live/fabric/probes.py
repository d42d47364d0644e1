"""UDP datagrams between hosts, outside any job: who can reach whom, and how fast the machine forwards."""

from __future__ import annotations

import itertools
import os
import random
import selectors
import socket
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from testbed.base.errors import RunError
from testbed.driver.roce_records import CHECKSUM_ADVICE
from testbed.live.fabric import linux
from testbed.live.fabric.network import Network
from testbed.live.fabric.switches import MTU_HEADROOM_BYTES

Pair = tuple[str, str]

PORT = 4792
_HEADER_BYTES = 28  # IPv4 and UDP
_NUMBER = struct.Struct("!I")
_IN_FLIGHT = 32  # enough to keep a fabric busy, and too few to overflow its sockets
_IN_FLIGHT_PER_HOST = 4
_FRUITLESS_ROUNDS = 3


class UnreachableError(RunError):
    """Probes did not get through."""

    pairs: Sequence[Pair] = ()


class Probes:
    """A socket on every host. A probe is waited for for `patience_s`; `tick` is called meanwhile."""

    def __init__(self, network: Network, patience_s: float, tick: Callable[[], object]) -> None:
        self._network, self._patience_s, self._tick = network, patience_s, tick
        self._full_bytes = network.packet_bytes - _HEADER_BYTES
        self._selector = selectors.DefaultSelector()
        self._sockets: dict[str, socket.socket] = {}
        self._numbers = itertools.count()
        for host, namespace in network.namespaces.items():
            with linux.visiting(namespace):
                handle = self._sockets[host] = socket.socket(type=socket.SOCK_DGRAM)
            linux.enlarge_buffers(handle)
            handle.setblocking(False)
            handle.bind((network.topology.host[host].ip, PORT))
            self._selector.register(handle, selectors.EVENT_READ)

    def close(self) -> None:
        """Close the sockets."""
        self._selector.close()
        for handle in self._sockets.values():
            handle.close()

    def require(self, pairs: Sequence[Pair]) -> None:
        """Raise a RunError that names a pair between which a full packet does not get through."""
        if missing := self.unreached(pairs, self._full_bytes):
            error = UnreachableError(self._why_unreached(*missing[0]))
            error.pairs = missing
            raise error

    def _why_unreached(self, source: str, destination: str) -> str:
        counts = self._network.protocol_counts(destination)
        if counts.get("InCsumErrors"):
            return f"{destination} refuses the packets from {source} for a wrong checksum. {CHECKSUM_ADVICE}"
        if counts.get("InTruncatedPkts"):
            return f"{destination} refuses the packets from {source}: the program cuts them short."
        if not self.unreached([(source, destination)]):
            return (
                f"small packets from {source} reach {destination}, but full ones do not: they outgrow the "
                f"links' MTU of {self._network.mtu:,} bytes. A program may add {MTU_HEADROOM_BYTES} bytes."
            )
        return (
            f"{source} cannot reach {destination} ({self._network.topology.host[destination].ip}), so the "
            "workload was not started. Check the program's forwarding and its table entries."
        )

    def unreached(self, pairs: Sequence[Pair], size_bytes: int = 64) -> list[Pair]:
        """The pairs that fail, in their order. Among very many, it stops at the first round that does."""
        # Shuffled, so that the probes of one round do not queue at one host.
        order = random.Random(0).sample(range(len(pairs)), len(pairs))
        missing = dict(zip(self._numbers, (pairs[index] for index in order), strict=False))
        at_once = max(_IN_FLIGHT, _IN_FLIGHT_PER_HOST * len(self._sockets))
        fruitless, flying = 0, set()
        while missing and fruitless < _FRUITLESS_ROUNDS:
            flying = set(itertools.islice(missing, at_once))
            for number in sorted(flying):
                self._send(missing[number], number, size_bytes)
            fruitless += 1
            deadline_s = time.monotonic() + self._patience_s
            while flying and time.monotonic() < deadline_s:
                arrived = list(self._arrivals(0.1))
                for number in arrived:
                    flying.discard(number)
                    if missing.pop(number, None):
                        fruitless = 0
                if not arrived:
                    self._tick()
        failed = {pair for number, pair in missing.items() if number in flying}
        return [pair for pair in pairs if pair in failed]

    def flood(self, pairs: Sequence[Pair], duration_s: float) -> float:
        """The full packets a second that unshaped switches deliver, with the pairs taking turns."""
        turns = itertools.cycle(pairs)
        start_s, delivered, wanted = time.monotonic(), 0, _IN_FLIGHT
        while (elapsed_s := time.monotonic() - start_s) < duration_s:
            for pair in itertools.islice(turns, wanted):
                self._send(pair, 0, self._full_bytes)
            arrived = sum(1 for _ in self._arrivals(0.1))
            delivered += arrived
            wanted = arrived or _IN_FLIGHT
        return delivered / elapsed_s

    def _send(self, pair: Pair, number: int, size_bytes: int) -> None:
        address = self._network.topology.host[pair[1]].ip, PORT
        with suppress(OSError):  # as good as lost
            self._sockets[pair[0]].sendto(_NUMBER.pack(number).ljust(size_bytes, b"\0"), address)

    def _arrivals(self, timeout_s: float) -> Iterator[int]:
        for key, _ in self._selector.select(timeout_s):
            with suppress(BlockingIOError):
                while True:
                    yield int.from_bytes(os.read(key.fd, _NUMBER.size), "big")

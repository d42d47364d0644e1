"""Takes one frame from a pcap or pcapng file."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from pathlib import Path

from scapy.error import Scapy_Exception
from scapy.utils import RawPcapReader

from testbed.base.errors import InputError
from testbed.topology.graph import Host
from testbed.tracing import frames

_ETHERNET = 1  # the link type
_LONGEST_FRAME_BYTES = 65_535
_SEARCHED_FRAMES = 10_000


def numbered(path: Path, wanted: int) -> bytes:
    """Frames count from 1, as in Wireshark."""
    count = 0
    for count, frame in enumerate(_read(path), 1):
        if count == wanted:
            return frame
    way_out = f"Give --frame 1 to {count}." if count else "Capture a link that carries traffic."
    raise InputError(f"has no frame {wanted}. {way_out}", path)


def first_between(path: Path, source: Host, destination: Host) -> tuple[int, bytes]:
    """The number and the bytes of the first frame from one host to the other, or else of the only frame."""
    count = 0
    for count, frame in zip(range(1, _SEARCHED_FRAMES + 1), _read(path), strict=False):
        if frames.addresses(frame[:64]) == (source.ip, destination.ip):
            return count, frame
    if count <= 1:
        return 1, numbered(path, 1)
    raise InputError(
        f"none of its first {count:,} frames is from {source.name} ({source.ip}) to {destination.name} "
        f"({destination.ip}). Name other hosts, or choose a frame with --frame.",
        path,
    )


def _read(path: Path) -> Iterator[bytes]:
    """What a capture has cut off a frame comes back as zeros, which a job's payloads are."""
    try:
        with path.open("rb") as file, RawPcapReader(file) as reader:  # type: ignore[arg-type]
            for frame, about in reader:
                if getattr(about, "linktype", getattr(reader, "linktype", None)) != _ETHERNET:
                    raise InputError("is not a capture of Ethernet. Capture one interface, not `any`.", path)
                if len(frame) < getattr(about, "caplen", 0):  # the file ends within it
                    return
                yield frame.ljust(min(about.wirelen, _LONGEST_FRAME_BYTES), b"\0")
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}. Give a pcap file.", path) from None
    except (Scapy_Exception, EOFError, zlib.error):
        raise InputError("is not a pcap or pcapng file. A run writes one with --pcap LINK.", path) from None

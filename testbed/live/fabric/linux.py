"""The Linux calls that Python's library lacks: namespaces, mounts, capabilities and offloads."""

from __future__ import annotations

import array
import ctypes
import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

NEW_MOUNT, NEW_USER, NEW_PID, NEW_NETWORK = 0x20000, 0x10000000, 0x20000000, 0x40000000
NEW_IPC = 0x8000000

_MS_RESTRICTED, _MS_RECURSIVE, _MS_PRIVATE = 0xE, 0x4000, 0x40000
_MS_READ_ONLY, _MS_REMOUNT, _MS_BIND, _MNT_DETACH, _PR_SET_NO_NEW_PRIVS = 1, 0x20, 0x1000, 2, 38
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_KEEPCAPS, _PR_CAP_AMBIENT, _AMBIENT_RAISE = 1, 4, 8, 47, 2
_CAP_NET_ADMIN, _CAP_NET_RAW, _CAP_SYS_ADMIN = 12, 13, 21
_CAPABILITY_VERSION_3 = 0x20080522
_SIOCETHTOOL = 0x8946
_SET_OFFLOAD = {"rx": 0x15, "tx": 0x17, "sg": 0x19, "tso": 0x1F, "gso": 0x24, "gro": 0x2C}
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_SOL_PACKET, _PACKET_STATISTICS = 263, 6
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(*arguments: int) -> None:
    _checked(_libc.prctl(*(ctypes.c_ulong(value) for value in (*arguments, 0, 0, 0, 0)[:5])))


def unshare(kinds: int) -> None:
    """Move this thread into new namespaces."""
    _checked(_libc.unshare(kinds))


def mount_own_processes() -> None:
    """Make /proc show this PID namespace, and keep every mount from the rest of the machine."""
    _checked(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_RECURSIVE | _MS_PRIVATE), None))
    _checked(_libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(_MS_RESTRICTED), None))


def mount_own_interfaces() -> None:
    """Make /sys/class/net show this process's network namespace, where the machine allows it."""
    unshare(NEW_MOUNT)
    _libc.mount(b"sysfs", b"/sys", b"sysfs", ctypes.c_ulong(_MS_RESTRICTED), None)


def mount(kind: str, target: Path, options: str = "", writable: bool = True) -> None:
    """Mount a file system that needs no device, such as a tmpfs."""
    flags = ctypes.c_ulong(_MS_RESTRICTED | _MS_READ_ONLY * (not writable))
    _checked(_libc.mount(kind.encode(), bytes(target), kind.encode(), flags, options.encode()))


def bind(source: Path, target: Path, writable: bool) -> None:
    """Show a file or a folder at a second place."""
    _checked(_libc.mount(bytes(source), bytes(target), None, ctypes.c_ulong(_MS_BIND | _MS_RECURSIVE), None))
    if not writable:
        kept = os.statvfs(target).f_flag & _MS_RESTRICTED  # a user namespace may not lift these
        flags = ctypes.c_ulong(_MS_REMOUNT | _MS_BIND | _MS_READ_ONLY | kept)
        _checked(_libc.mount(None, bytes(target), None, flags, None))


def pivot_root(root: Path) -> None:
    """Make a mount the root, and leave no way back to the old one. See pivot_root(2)."""
    os.chdir(root)
    _checked(_libc.pivot_root(b".", b"."))
    _checked(_libc.umount2(b".", _MNT_DETACH))
    os.chdir("/")


def drop_capabilities() -> None:
    """For good: no program that this process starts gets any back."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _checked(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()))


def die_with_parent(signal_number: int) -> None:
    """Have the kernel send this process a signal when its parent ends."""
    _prctl(_PR_SET_PDEATHSIG, signal_number)


def become(uid: int, gid: int, groups: list[int]) -> None:
    """Turn from root into a user, keeping only the capabilities that a fabric needs."""
    kept = (_CAP_NET_ADMIN, _CAP_NET_RAW, _CAP_SYS_ADMIN)
    mask = sum(1 << capability for capability in kept)
    _prctl(_PR_SET_KEEPCAPS, 1)
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _checked(_libc.capset(header, (ctypes.c_uint32 * 6)(mask, mask, mask)))
    for capability in kept:
        _prctl(_PR_CAP_AMBIENT, _AMBIENT_RAISE, capability)
    _prctl(_PR_SET_DUMPABLE, 1)  # or /proc/self would belong to root


def _open_own_network() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def enter_network(descriptor: int) -> None:
    """Move this thread into a network namespace."""
    _checked(_libc.setns(descriptor, NEW_NETWORK))


@contextmanager
def visiting(descriptor: int | None) -> Iterator[None]:
    """Inside, this thread's new sockets and processes belong to a network namespace (None: a new one)."""
    home = _open_own_network()
    try:
        if descriptor is None:
            unshare(NEW_NETWORK)
        else:
            enter_network(descriptor)
        yield
    finally:
        enter_network(home)
        os.close(home)


def new_network() -> int:
    """A new network namespace, which lives while its descriptor is open."""
    with visiting(None):
        return _open_own_network()


def set_network_sysctls(values: Mapping[str, object]) -> None:
    """Set sysctls of this thread's network namespace. One that this kernel lacks needs no setting."""
    for name, value in values.items():
        path = Path("/proc/sys/net", name)
        if path.exists():
            path.write_text(str(value))


def turn_offloads_off(interface: str) -> None:
    """Make an interface send whole frames with real checksums, as a switch expects them."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for command in _SET_OFFLOAD.values():
            value = array.array("I", (command, 0))
            fcntl.ioctl(
                handle, _SIOCETHTOOL, struct.pack("16sP16x", interface.encode(), value.buffer_info()[0])
            )


def enlarge_buffers(handle: socket.socket, size_bytes: int = 16 * 2**20) -> None:
    """Give a socket large buffers; in a user namespace, the largest that the machine allows."""
    for forced, plain in (_SO_RCVBUFFORCE, socket.SO_RCVBUF), (_SO_SNDBUFFORCE, socket.SO_SNDBUF):
        try:
            handle.setsockopt(socket.SOL_SOCKET, forced, size_bytes)
        except PermissionError:
            handle.setsockopt(socket.SOL_SOCKET, plain, size_bytes)


def take_drop_count(packet_socket: socket.socket) -> int:
    """The frames that a packet socket had no room for since this was last asked."""
    return int(struct.unpack("II", packet_socket.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))[1])


def take_drop_count_of(child: int) -> int:
    """`take_drop_count` over a child's packet sockets; 0 where the kernel does not lend them (before 5.6)."""
    drops = 0
    if (process := _libc.syscall(_PIDFD_OPEN, child, 0)) >= 0:
        with suppress(OSError):
            for entry in os.listdir(f"/proc/{child}/fd"):
                if (borrowed := _libc.syscall(_PIDFD_GETFD, process, int(entry), 0)) < 0:
                    continue
                if stat.S_ISSOCK(os.fstat(borrowed).st_mode):
                    handle = socket.socket(fileno=borrowed)
                    drops += take_drop_count(handle) if handle.family == socket.AF_PACKET else 0
                    handle.detach()
                os.close(borrowed)
        os.close(process)
    return drops


class InterfaceCounts(NamedTuple):
    """What the kernel has counted on one interface."""

    rx_packets: int = 0
    rx_bytes: int = 0
    tx_packets: int = 0
    tx_bytes: int = 0
    tx_dropped: int = 0


def interface_counts(process: int | str = "thread-self") -> dict[str, InterfaceCounts]:
    """The counts of every interface in a process's network namespace."""
    counts = {}
    for line in Path(f"/proc/{process}/net/dev").read_text().splitlines()[2:]:
        name, _, text = line.partition(":")
        fields = text.split()
        counts[name.strip()] = InterfaceCounts(*(int(fields[column]) for column in (1, 0, 9, 8, 11)))
    return counts


def protocol_counts(process: int) -> dict[str, int]:
    """The extended IP and TCP counts of a process's network namespace, such as `InCEPkts`."""
    rows = [line.split()[1:] for line in Path(f"/proc/{process}/net/netstat").read_text().splitlines()]
    tables = zip(rows[::2], rows[1::2], strict=True)
    return {name: int(value) for names, values in tables for name, value in zip(names, values, strict=True)}

"""How busy the machine is, and how long the fabric's threads wait for it. Use it inside the sandbox."""

from __future__ import annotations

import operator
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from testbed.live.fabric.init import MACHINE_PROCESSES

_YIELDING_NICENESS = 10  # so far above ours, a process gets a tenth of a core that we want
_YIELDED_SHARE = 0.9
_TICK_S = 1 / os.sysconf("SC_CLK_TCK")


class CpuWindow(NamedTuple):
    """A stretch of a run."""

    busy_share: float  # of the cores that we may use, by us and by all who do not give way to us
    own_cores: float  # the fabric's own use
    other_cores: float  # that of the others who count in `busy_share`
    waiting_cores: float  # the mean number of its threads that were ready and not running
    wait_s: float  # the mean time from being ready to running
    busiest_thread: float  # as a share of one core


class _Reading(NamedTuple):
    time_s: float
    idle_s: float
    threads: dict[str, tuple[float, float, int]]
    yielding: dict[str, float]


class CpuMeter:
    """Each `read` covers the time since the one before."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._last = self._take_reading()

    def read(self) -> CpuWindow:
        """The window that ends now."""
        before, now = self._last, self._take_reading()
        self._last, duration_s = now, now.time_s - before.time_s
        changes = [
            map(operator.sub, each, before.threads.get(tid, (0, 0, 0))) for tid, each in now.threads.items()
        ]
        ran_s, waited_s, turns = zip((0, 0, 1), *changes, strict=True)
        yielded_s = sum(each - before.yielding.get(pid, each) for pid, each in now.yielding.items())
        free_s = now.idle_s - before.idle_s + _YIELDED_SHARE * yielded_s
        busy_share = max(0.0, 1 - free_s / (duration_s * len(self._cores)))
        own, waiting, busiest = (each / duration_s for each in (sum(ran_s), sum(waited_s), max(ran_s)))
        others = max(0.0, busy_share * len(self._cores) - own)
        return CpuWindow(busy_share, own, others, waiting, sum(waited_s) / sum(turns), busiest)

    def _take_reading(self) -> _Reading:
        names = {f"cpu{core}" for core in self._cores}
        rows = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        idle_s = _TICK_S * sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names)
        return _Reading(time.monotonic(), idle_s, _read_own_threads(), _read_yielding(self._cores))


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(1024)


def _read_own_threads() -> dict[str, tuple[float, float, int]]:
    """For each thread in our PID namespace: the seconds that it has run and waited, and its turns."""
    found = {}
    for process in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it has ended, or the kernel keeps no such figures
            for thread in os.listdir(f"/proc/{process}/task"):
                ran_ns, waited_ns, turns = _read(f"/proc/{process}/task/{thread}/schedstat").split()
                found[thread] = int(ran_ns) / 1e9, int(waited_ns) / 1e9, int(turns)
    return found


def _read_yielding(cores: set[int]) -> dict[str, float]:
    """The CPU seconds of each process on our cores whose priority is far below ours; see proc(5)."""
    found, least_niceness = {}, os.nice(0) + _YIELDING_NICENESS
    with suppress(OSError):
        for process in filter(str.isdigit, os.listdir(MACHINE_PROCESSES)):
            with suppress(OSError, IndexError):
                fields = _read(f"{MACHINE_PROCESSES}/{process}/stat").rpartition(b")")[2].split()
                if int(fields[16]) >= least_niceness and int(fields[36]) in cores:
                    found[process] = _TICK_S * (int(fields[11]) + int(fields[12]))
    return found

"""Confines a process: its limits, and the files and processes that it can see."""

from __future__ import annotations

import math
import os
import resource
import shutil
import signal
import site
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from testbed.base import inputs, locations
from testbed.live.fabric import linux

_INSTALLED = ("bin", "lib", "lib32", "lib64", "libexec", "include", "pyvenv.cfg")  # under a prefix
_SYSTEM = ("/etc/alternatives", "/etc/ld.so.cache", "/dev/null", "/dev/zero", "/dev/urandom")
_MOST_FILE_BYTES = 2**27
_MOST_TASKS = 4  # importing matplotlib takes three
_NOBODY = 65534


@dataclass(frozen=True)
class Limits:
    """What one submission is allowed."""

    cpu_s: float = 10.0  # for its Python
    memory_bytes: int = 2**31  # for each process
    isolated: bool = True

    @property
    def call_s(self) -> float:
        """Wall time for one call of its Python, which may be asleep."""
        return 2 * self.cpu_s + 2

    @property
    def checker_cpu_s(self) -> float:
        """For the runs that judge it, which a P4 program can make endless."""
        return self.cpu_s + 20

    @property
    def checker_s(self) -> float:
        """Wall time for everything."""
        return 4 * self.checker_cpu_s


def python(module: str) -> list[str]:
    """The command that calls a module's `main`, in this very package, whatever the working folder holds."""
    entry = f"import sys; sys.path[0] = sys.argv[1]; from {module} import main; main(*sys.argv[2:])"
    return [sys.executable, "-c", entry, str(inputs.PACKAGE.parent)]


def environment(home: str | Path) -> dict[str, str]:
    """Of the teacher's variables, only those that find programs and libraries."""
    kept = {name: os.environ[name] for name in ("PATH", "CC", "LD_LIBRARY_PATH") if name in os.environ}
    places = {"PYTHONUSERBASE": site.getuserbase(), "HOME": str(home), "TMPDIR": str(home)}
    return {**kept, **places, "PYTHONUTF8": "1", "OPENBLAS_NUM_THREADS": "1"}


def software() -> list[Path]:
    """What every confined process may read: the system, Python, the C compiler and the testbed."""
    compiler = Path(shutil.which(locations.c_compiler()[0]) or "").resolve()
    prefixes = "/", "/usr", "/usr/local", sys.base_prefix, sys.prefix, compiler.parent.parent
    paths = [Path(prefix, name) for prefix in prefixes for name in _INSTALLED]
    paths += [Path(path) for path in (*_SYSTEM, *(path for path in sys.path if path.endswith("-packages")))]
    paths += [inputs.PACKAGE, *map(locations.bundled, ("p4src", "topologies", "workloads"))]
    return [path for path in paths if path.exists()]


def enter(root: Path, readable: Iterable[Path] = (), writable: Iterable[Path] = ()) -> None:
    """Go on in a child that sees no other process, and only these files. Call it within a sandbox.

    `root` is an empty folder. What the child writes elsewhere than `writable` is in memory, and ends with it.
    """
    shown = dict.fromkeys((*software(), *readable), False) | dict.fromkeys(writable, True)
    linux.unshare(linux.NEW_MOUNT | linux.NEW_PID | linux.NEW_IPC)
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(code if code >= 0 else 128 - code)
    os.setsid()  # away from the teacher's terminal
    os.umask(0o022)
    linux.mount("tmpfs", root, f"size={_MOST_FILE_BYTES},nr_inodes=10000,mode=755")
    for name in "proc", "tmp":
        (root / name).mkdir()
    (root / "tmp").chmod(0o1777)
    linux.mount("proc", root / "proc", writable=False)
    for path in sorted(shown):
        target = root / path.relative_to("/")
        if path.parent == Path("/") and path.is_symlink():  # as /lib is, to usr/lib
            target.symlink_to(path.resolve().relative_to("/"))
        elif shown[path] or not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.mkdir(exist_ok=True) if path.is_dir() else target.touch()
            linux.bind(path, target, shown[path])
    linux.pivot_root(root)
    os.chdir("/tmp")


def limit(cpu_s: float, memory_bytes: int) -> None:
    """After `cpu_s` more, this process gets SIGXCPU. It is killed a second later, or when its parent ends."""
    linux.die_with_parent(signal.SIGKILL)
    seconds = math.ceil(cpu_s + sum(os.times()[:2]))
    for kind, *amounts in (
        (resource.RLIMIT_CPU, seconds, seconds + 1),
        (resource.RLIMIT_AS, memory_bytes, memory_bytes),
        (resource.RLIMIT_FSIZE, _MOST_FILE_BYTES, _MOST_FILE_BYTES),
        (resource.RLIMIT_NOFILE, 64, 64),
        (resource.RLIMIT_CORE, 0, 0),
    ):
        with suppress(ValueError):  # it is lower already
            resource.setrlimit(kind, (amounts[0], amounts[1]))


def disarm() -> None:
    """Give up every privilege, and bound the threads and processes that may follow."""
    with suppress(OSError):  # only the machine's own root can, and only it is exempt from the limit below
        os.setgroups([])
        os.setresgid(_NOBODY, _NOBODY, _NOBODY)
        os.setresuid(_NOBODY, _NOBODY, _NOBODY)
    tasks = 0
    with suppress(OSError):
        linux.unshare(linux.NEW_USER)  # in which the user's other processes do not count
        tasks = _MOST_TASKS
    linux.drop_capabilities()
    resource.setrlimit(resource.RLIMIT_NPROC, (tasks, tasks))


def ending(code: int | None) -> str:
    """Why a confined process is gone, from its exit code, which is None if it was given up on."""
    number = signal.SIGKILL if code is None else -code if code < 0 else code - 128
    if number in (signal.SIGKILL, signal.SIGXCPU):
        return "did not finish within the time limit."
    return f"crashed: {signal.strsignal(number)}." if 0 < number < 32 else f"exited, with status {code}."


def supervise(
    command: Sequence[str], variables: Mapping[str, str], given: bytes, limit_s: float, outside: object
) -> tuple[int | None, str]:
    """Work for a sandbox: run a command. Gives its exit code, if it ended in time, and its last words."""
    try:
        done = subprocess.run(command, env=variables, input=given, capture_output=True, timeout=limit_s)
    except subprocess.TimeoutExpired:
        return None, ""
    return done.returncode, done.stderr.decode(errors="replace").strip().rpartition("\n")[2]


def main(root: str) -> None:
    """Fails where the machine does not allow all this."""
    enter(Path(root))
    disarm()

"""A lab of four servers in network namespaces, each with an sshd and a clock of its own, around one switch.

It needs root. All of it lives in private namespaces, which end when its first process loses its input.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from testbed import topology
from testbed.live.fabric import bmv2, daemon, linux, thrift
from testbed.live.fabric.children import Child, start_python
from testbed.live.fabric.sandbox import search_path
from testbed.live.fabric.sidechannel import Config, SideChannel
from testbed.scaling import Scale

ROOT = Path(__file__).resolve().parents[3]
HOSTS = ("h1", "h2", "h3", "h4")
RATE_BPS = 400e9
CLOCK_OFFSETS_S = (0, 3, 7, 40)
TOPOLOGY = """
rate: 400Gbit/s
gpus_per_host: 1
hosts: [h1, h2, h3, h4]
switches: {s1: {%s}}
links: [h1 - s1, h2 - s1, h3 - s1, h4 - s1]
"""
_FRAME_BYTES = 4154


def is_possible():
    tools = "sshd", "ssh", "ssh-keygen", "unshare", "nsenter", "setpriv", "ps"
    return (
        not os.geteuid()
        and all(shutil.which(tool, path=search_path()) for tool in tools)
        and not subprocess.run(["unshare", "--net", "--time", "--fork", "true"]).returncode
    )


class Lab:
    """The lab from outside. hN has 10.9.0.N on the switch, and is `nodeN` to ssh and to `ip netns`."""

    def __init__(self, folder, pid):
        self.folder = folder
        self.ssh = f"ssh -F {folder}/ssh_config"
        own = f"/proc/{pid}/ns"
        self._enter = ["nsenter", f"--net={own}/net", f"--mount={own}/mnt", f"--pid={own}/pid_for_children"]
        self._usual = set()
        self._usual.update(self.processes())

    def start(self, *words):
        """A process on the machine that runs are started from."""
        environment = {**os.environ, "PATH": search_path()}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([*self._enter, f"--wd={ROOT}", *map(str, words)], env=environment, **output)

    def call(self, *words, timeout_s=120):
        with self.start(*words) as process:
            return process.communicate(timeout=timeout_s)[0]

    def processes(self):
        """The words of each that the lab has not always had, by its id inside the lab."""
        lines = (line.split(None, 2) for line in self.call("ps", "-ewwo", "pid=,stat=,args=").splitlines())
        found = {int(pid): words for pid, state, words in lines if state[0] != "Z" and words[:3] != "ps "}
        return {pid: words for pid, words in found.items() if pid not in self._usual}

    def left_over(self, patience_s=2.0):
        """Those that are still there after a moment, which an sshd needs to close its session."""
        deadline_s = time.monotonic() + patience_s
        while (found := self.processes()) and time.monotonic() < deadline_s:
            time.sleep(0.1)
        return found

    def agent(self, node):
        inside = set(map(int, self.call("ip", "netns", "pids", node).split()))
        return next(pid for pid, words in self.processes().items() if pid in inside and "testbed" in words)

    def launcher(self, node):
        return next(pid for pid, words in self.processes().items() if words == f"{self.ssh} {node} sh")

    def launcher_with(self, name, script):
        """A launcher that enters a server's namespace, after some lines that know it as $1."""
        (self.folder / name).write_text(
            f'node=$1\n{script}\nshift\nexec ip netns exec "$node" $wrapper "$@"\n'
        )
        return f"sh {self.folder / name}"

    def other_version(self, node):
        """A launcher with which one server has a testbed from before there were such agents."""
        (package := self.folder / "old" / "testbed").mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text("__version__ = '0.1.0'\n")
        return self.launcher_with("old.sh", f"[ $1 = {node} ] && cd {package.parent}")

    def flags(self, out, topo="lab.yaml"):
        """Those of `testbed run` for this lab."""
        files = "--topo", self.folder / topo, "--servers", self.folder / "servers.yaml"
        return *files, "--launcher", self.ssh, "--out", out


def wait_for_steps(process, out, lines):
    """Until a run has finished so many."""
    steps = Path(out, "steps.csv")
    while not (steps.exists() and len(steps.read_text().splitlines()) > lines):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.05)


@contextmanager
def lab(folder, switch, slowdown=1):
    """With an `embedded` or a `bmv2` switch, which has no program yet and slow ports; or with a `bridge`."""
    (folder / "lab.yaml").write_text(TOPOLOGY % "p4runtime: 127.0.0.1:9559")
    (folder / "closed.yaml").write_text(TOPOLOGY % "")
    lines = (f"h{n}: {{login: node{n}, ip: 10.9.0.{n}}}\n" for n in range(1, 5))
    (folder / "servers.yaml").write_text("".join(lines))
    for key in "host", "user":
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"* {(folder / 'host.pub').read_text()}")
    (folder / "sshd_config").write_text(
        f"HostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nStrictModes no\nPidFile none\n"
        f"PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv HOME={folder} "
        f"XDG_CACHE_HOME={os.environ.get('XDG_CACHE_HOME', Path.home() / '.cache')}\n"
    )
    (folder / "ssh_config").write_text(
        f"IdentityFile {folder}/user\nUserKnownHostsFile {folder}/known_hosts\n"
        "KexAlgorithms curve25519-sha256\n"
        + "".join(f"Host node{n}\nHostName 10.9.{n}.2\n" for n in range(1, 5))
    )
    private = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    command = [*private, sys.executable, __file__, folder, switch, str(slowdown)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, "PATH": search_path()}, **pipes) as first:
        assert first.stdout.readline() == b"ready\n"
        yield Lab(folder, first.pid)


def _ip(*lines, node=None):
    command = ["ip", *(["-n", node] if node else []), "-batch", "-"]
    subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)


def _add_server(folder, n, offloads):
    node = f"node{n}"
    _ip(f"netns add {node}")
    namespace = os.open(f"/run/netns/{node}", os.O_RDONLY)
    with linux.visiting(namespace):
        linux.set_network_sysctls({"ipv6/conf/default/disable_ipv6": 1})
    _ip(
        f"link add login{n} up type veth peer name login netns {node}",
        f"address add 10.9.{n}.1/24 dev login{n}",
        f"link add port{n} up mtu 9000 type veth peer name data mtu 9000 netns {node}",
    )
    _ip(
        f"link set data address 02:aa:00:00:00:0{n}",
        *(f"link set {name} up" for name in ("lo", "login", "data")),
        f"address add 10.9.{n}.2/24 dev login",
        f"address add 10.9.0.{n}/24 dev data",
        *(f"neighbour add 10.9.0.{m} lladdr 02:aa:00:00:00:0{m} dev data" for m in range(1, 5) if m != n),
        node=node,
    )
    if not offloads:
        linux.turn_offloads_off(f"port{n}")
        with linux.visiting(namespace):
            linux.turn_offloads_off("data")
    clock = ["unshare", "--time", "--fork", "--monotonic", str(CLOCK_OFFSETS_S[n - 1])]
    sshd = [shutil.which("sshd"), "-D", "-e", "-f", folder / "sshd_config"]
    with (folder / f"{node}.log").open("w") as log:
        subprocess.Popen(["ip", "netns", "exec", node, *clock, *sshd], stdin=subprocess.DEVNULL, stderr=log)


def _start_embedded(folder, slowdown):
    fabric = topology.load(str(folder / "lab.yaml"))
    facing = {(host, 0): f"port{n}" for n, host in enumerate(HOSTS, 1)}
    config = Config(fabric, Scale(1000, slowdown).links(fabric, _FRAME_BYTES), facing, {"s1": 9559})
    return SideChannel(start_python("the switch", partial(daemon.serve, config), folder / "switch.log")[1])


def _start_bmv2(folder, slowdown):
    ports = [word for n in range(1, 5) for word in ("-i", f"{n}@port{n}")]
    own = ["--grpc-server-addr", "127.0.0.1:9559", "--priority-queues", "8"]
    command = [bmv2.PROGRAM, "--no-p4", "--device-id", "1", "--notifications-addr", "inproc://unused", *ports]
    client = bmv2.connect(Child("the switch", [*command, "--", *own], folder / "switch.log"), 9090)
    rate = thrift.number(thrift.I64, round(RATE_BPS / slowdown / 8 / _FRAME_BYTES))
    for n in range(1, 5):
        data_queue = thrift.i32(n), thrift.i32(0)
        client.call("simple_switch", "set_egress_priority_queue_rate", *data_queue, rate)
        client.call("simple_switch", "set_egress_priority_queue_depth", *data_queue, thrift.i32(512))


def _start_bridge(folder, slowdown):
    _ip("link add bridge up mtu 9000 type bridge", *(f"link set port{n} master bridge" for n in range(1, 5)))


def _serve(folder, switch, slowdown):
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    os.mkdir("/run/sshd")
    linux.set_network_sysctls({"ipv6/conf/default/disable_ipv6": 1})
    _ip("link set lo up")
    for n in range(1, 5):
        _add_server(folder, n, offloads=switch == "bridge")
    _kept = {"embedded": _start_embedded, "bmv2": _start_bmv2, "bridge": _start_bridge}[switch](
        folder, slowdown
    )
    while not all("listening" in (folder / f"node{n}.log").read_text() for n in range(1, 5)):
        time.sleep(0.02)
    print("ready", flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), sys.argv[2], float(sys.argv[3]))

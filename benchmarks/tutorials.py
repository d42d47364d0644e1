"""Follows docs/tutorials.md for each exercise of p4lang's tutorials, and looks for its own feature.

    python -m benchmarks.tutorials TUTORIALS [EXERCISE...] [--switch S] [--compiler C] [--starters]

It works on a copy. The hosts need ping, iperf and tcpdump, and ports 50051 to 50053 must be free.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

TESTBED = [sys.executable, "-m", "testbed"]
TIMEOUT_S = 180


@dataclass(frozen=True)
class Exercise:
    """Lines for the prompt, and patterns that files must hold afterwards. The prompt's output is `shell`."""

    feature: str
    lines: list[str]
    expected: dict[str, str]
    has_controller: bool = False


def until(pattern: str, log: str, seconds: int = 20) -> str:
    """A line that waits for a log, since a busy machine takes seconds to start scapy."""
    return f"sh timeout {seconds} sh -c \"until grep -qs '{pattern}' {log}.log; do sleep 0.1; done\""


def listen(*hosts: str) -> list[str]:
    """Lines that start receive.py, with a log for each host."""
    starts = [f"{host} ./receive.py > {host}.log 2>&1 &" for host in hosts]
    return [*starts, *(until("sniffing", host) for host in hosts), "sh sleep 1"]


def pings(host: str, peer: str, log: str, count: int = 3) -> str:
    """A line that pings into a log."""
    return f"{host} ping -c {count} -i 0.3 -W 2 {peer} > {log}.log"


ANSWERED, UNANSWERED = r" [1-9]\d* received", " 0 received"
# The tutorials' iperf sends 1 Mbit/s into a link of half that.
CONGESTED = [
    *listen("h2"),
    'h1 ./send.py 10.0.2.2 "P4 is cool" 30 > /dev/null &',
    until("cool", "h2"),
    "h22 iperf -s -u > /dev/null &",
    "h11 iperf -c 10.0.2.22 -t 10 -u > /dev/null",
    "sh sleep 2",
]

EXERCISES = {
    "basic": Exercise(
        "every pair is routed",
        [*listen("h4"), 'h1 ./send.py 10.0.4.4 "P4 is cool"', "pingall", pings("h1", "h3", "ping")],
        {"shell": r"\(12/12 received", "h4": r"ttl += 61.*src += 10\.0\.1\.1.*P4 is cool", "ping": ANSWERED},
    ),
    "basic_tunnel": Exercise(
        "the tunnel takes h3's packet to h2",
        [*listen("h2"), 'h1 ./send.py 10.0.3.3 "P4 is cool" --dst_id 2', until("cool", "h2", 5)],
        {"h2": r"dst_id += 2.*dst += 10\.0\.3\.3.*P4 is cool"},
    ),
    "calc": Exercise(
        "the switch answers 19+23 and 12^10",
        [r"h1 printf '19+23\n12^10\nquit\n' | python3 calc.py > h1.log"],
        {"h1": r"19\+23\n42\n.*12\^10\n6\n"},
    ),
    "ecn": Exercise(
        "tos goes from 1 to 3 as the queue fills", CONGESTED, {"h2": "tos += 0x1\n.*tos += 0x3\n"}
    ),
    "firewall": Exercise(
        "TCP passes outwards, and is blocked inwards",
        ["iperf h1 h3", "iperf h3 h1"],
        {"shell": r"connected with 10\.0\.3\.3.*Mbits/sec.*h3 could not reach h1"},
    ),
    "flowcache": Exercise(
        "packet-in adds a flow, and idleness removes it",
        [pings("h1", "h2", "after", count=6), until("Deleted", "controller")],
        {
            "before": UNANSWERED,
            "after": ANSWERED,
            "controller": "PacketIn.*added table entry.*Deleted flow_c",
        },
        has_controller=True,
    ),
    "link_monitor": Exercise(
        "probes measure iperf's load",
        [*listen("h1"), "h1 ./send.py > /dev/null &", until("Mbps", "h1"), "iperf h1 h4"],
        {"h1": r"Switch 1 - Port \d: 0\.0.*Switch 1 - Port [34]: [2-5]\.\d+ Mbps"},
    ),
    "load_balance": Exercise(
        "one address reaches both h2 and h3",
        # Each packet has a random port, so all go one way once in 8,000 times.
        [
            *listen("h2", "h3"),
            'h1 for n in $(seq 14); do ./send.py 10.0.0.1 "P4 is cool"; done',
            "sh sleep 1",
        ],
        {"h2": r"dst += 10\.0\.2\.2.*P4 is cool", "h3": r"dst += 10\.0\.3\.3.*P4 is cool"},
    ),
    "mri": Exercise(
        "packets list their switches, and s1's queue",
        CONGESTED,
        {"h2": r"count += 2.*swid += 2.*swid += 1\s+\|\s+\|\s+qdepth += [1-9]\d"},
    ),
    "multicast": Exercise(
        "ARP is flooded to the group, with h4 once its port is in it",
        ["pingall", "h4 ip neighbour > h4.log"],
        {"shell": r"\(12/12 received", "h4": r"10\.0\.0\.1 dev eth0 lladdr \S+ (REACHABLE|STALE|DELAY)"},
    ),
    "p4runtime": Exercise(
        "the controller builds a tunnel, and reads its counters",
        [pings("h1", "h2", "after"), until("egressTunnelCounter 200: 3", "controller", 10)],
        {
            "before": UNANSWERED,
            "after": ANSWERED,
            "controller": "s1 MyIngress.egressTunnelCounter 200: 3 pack",
        },
        has_controller=True,
    ),
    "qos": Exercise(
        "UDP and TCP get their own DSCP",
        [
            *listen("h2"),
            *(f'h1 ./send.py --p={kind} --des=10.0.2.2 --m="P4 is cool" --dur=1' for kind in ("UDP", "TCP")),
        ],
        {"h2": "tos += 0xb9.*tos += 0xb1"},
    ),
    "source_routing": Exercise(
        "a packet follows its list of five ports",
        [*listen("h2"), r"h1 printf '2 3 2 2 1\nq\n' | ./send.py 10.0.2.2", until("dport", "h2", 5)],
        {"h2": "got a packet.*ttl += 59"},
    ),
}


def solve(folder: Path) -> None:
    """Put each file of the solution where the student's would be."""
    for file in (folder / "solution").iterdir():
        for place in {*folder.glob(file.name), *folder.glob(f"*-topo/{file.name}")}:
            shutil.copyfile(file, place)


def shortfall(folder: Path, exercise: Exercise, switch: str, compiler: str) -> str:
    """What was not seen, or nothing."""
    lines = exercise.lines
    if exercise.has_controller:
        lines = [
            pings("h1", "h2", "before", 1),
            "sh echo start controller",
            until("P4 Program.*s2", "controller"),
        ]
        lines += ["sh sleep 2", *exercise.lines]
    command = [*TESTBED, "shell", "--bare", "--topo", ".", "--switch", switch, "--compiler", compiler]
    (folder / "script").write_text("\n".join(lines) + "\n")
    logs = {"shell": converse(folder, command)}
    logs |= {log.stem: log.read_text(errors="replace") for log in folder.glob("*.log")}
    for name, pattern in exercise.expected.items():
        if not re.search(pattern, logs.get(name, ""), re.DOTALL):
            return f"{name} lacks {pattern!r}: {(logs.get(name) or logs['shell'])[-300:]!r}"
    return ""


def converse(folder: Path, command: list[str]) -> str:
    """The shell's output. The controller runs outside it, as in a student's second terminal."""
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}  # as a student has it
    common = {"cwd": folder, "env": environment, "stderr": subprocess.STDOUT, "text": True}
    output, controller = "", None
    with (folder / "script").open() as script, (folder / "controller.log").open("w") as log:
        bounded = ["timeout", str(TIMEOUT_S), *command]
        with subprocess.Popen(bounded, stdin=script, stdout=subprocess.PIPE, **common) as shell:
            for line in shell.stdout or ():
                output += line
                if "another program has port" in line and (folder / "mycontroller.py").exists():
                    shell.terminate()  # the controller would program someone else's switches
                    break
                if "start controller" in line:
                    controlling = [sys.executable, "-u", "mycontroller.py"]
                    controller = subprocess.Popen(controlling, stdout=log, **common)
    if controller:
        controller.kill()
        controller.wait()
    return output


def main() -> int:
    """Print a line for each exercise and switch. The status is 1 if a feature was not seen."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tutorials", type=Path, help="a checkout of p4lang/tutorials")
    parser.add_argument("exercises", nargs="*", default=list(EXERCISES))
    parser.add_argument("--switch", choices=["bmv2", "embedded"], help="default: both")
    parser.add_argument("--compiler", default="auto")
    parser.add_argument(
        "--starters", action="store_true", help="leave the solutions out: then all should fail"
    )
    args = parser.parse_args()
    for name in args.exercises:
        if name not in EXERCISES:
            parser.error(f"{name} is not one of {', '.join(EXERCISES)}")
        if not (args.tutorials / "exercises" / name / "solution").is_dir():
            parser.error(f"{args.tutorials} has no exercises/{name}/solution")
    failed = False
    for name in args.exercises:
        for switch in [args.switch] if args.switch else ["bmv2", "embedded"]:
            with TemporaryDirectory() as copy:
                for part in "utils", f"exercises/{name}":
                    shutil.copytree(args.tutorials / part, Path(copy, part))
                folder = Path(copy, "exercises", name)
                if not args.starters:
                    solve(folder)
                problem = shortfall(folder, EXERCISES[name], switch, args.compiler)
            failed |= bool(problem)
            print(
                f"{'FAIL' if problem else 'ok':4} {name:14} {switch:8} {problem or EXERCISES[name].feature}",
                flush=True,
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""Runs on servers, in the tests' lab of namespaces: beside Mininet, beside iperf3, and when something fails.

usage, as root: python -m benchmarks.servers [mininet] [iperf3] [endings]
"""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import commands
from testbed.live.fabric import bmv2
from tests.live.servers import rig

SLOWDOWN = 20_000
JOB = "--model", "gpt2", "--slowdown", SLOWDOWN, "--scale", 30
_RUN = sys.executable, "-m", "testbed", "run"


@contextmanager
def _lab(switch: str) -> Iterator[rig.Lab]:
    with tempfile.TemporaryDirectory() as folder, rig.lab(Path(folder), switch, SLOWDOWN) as lab:
        yield lab


def _new_folder(lab: rig.Lab) -> Path:
    return Path(tempfile.mkdtemp(dir=lab.folder))


def _summary(out: Path) -> dict[str, Any]:
    return dict(json.loads((out / "summary.json").read_text()))


def _run(lab: rig.Lab, *flags: object) -> dict[str, Any]:
    said = lab.call(*_RUN, *lab.flags(out := _new_folder(lab)), *flags)
    return _summary(out) if "Verdict" in said else sys.exit(said)


def mininet() -> None:
    """GPT-2 at the same rates, on the same kind of switch. The servers' clocks are seconds apart."""
    for switch in ["embedded", "bmv2"][: 1 + bmv2.installed()]:
        with _lab(switch) as lab:
            for transport in "tcp", "roce":
                flags = *JOB, "--transport", transport
                own = _run(lab, *flags, *["--write-switches"] * (transport == "tcp"))
                other = commands.run(*flags, "--topo", lab.folder / "lab.yaml", "--switch", switch)
                assert other
                seen = own["measurements"]
                print(
                    f"{switch}, {transport}: {own['iteration_s'] / other.summary['iteration_s']:.3f} of "
                    f"Mininet's time; {own['bytes']['delivered']:,} of {own['bytes']['planned']:,} bytes; "
                    f"counters {seen['counter_gap_packets']} frames apart in {seen['host_tx_packets']:,}; "
                    f"clocks {seen['clock_offset_s']:.0f} s apart, to {seen['clock_error_s'] * 1e3:.1f} ms; "
                    f"{own['verdict']['level']}"
                )


def iperf3() -> None:
    """One flow across a Linux bridge, as fast as it goes. The two take turns."""
    with _lab("bridge") as lab:
        pair = "gpus_per_host: 1\nhosts: [h1, h2]\nswitches: [s1]\nlinks: [h1 - s1, h2 - s1]"
        (lab.folder / "lab.yaml").write_text(pair)
        servers = lab.folder / "servers.yaml"
        servers.write_text("".join(servers.read_text().splitlines(keepends=True)[:2]))
        ratios = []
        for _ in range(5):
            own = _run(
                lab, "--model", "incast", "--size", "8GB", "--transport", "tcp", "--scale", 1, "--slowdown", 1
            )
            own_bps = 8 * own["bytes"]["delivered"] / own["duration_s"]
            with lab.start("ip", "netns", "exec", "node1", "iperf3", "-s", "-1", "--forceflush") as server:
                server.stdout.readline()
                theirs = lab.call("ip", "netns", "exec", "node2", "iperf3", "-c", "10.9.0.1", "-t", 3, "-J")
                server.communicate()
            their_bps = json.loads(theirs)["end"]["sum_received"]["bits_per_second"]
            ratios.append(own_bps / their_bps)
            print(f"agent {own_bps / 1e9:.1f} Gbit/s, iperf3 {their_bps / 1e9:.1f} Gbit/s")
        print(f"the agent sends {statistics.median(ratios):.0%} of what iperf3 does")


def endings() -> None:
    """The seconds from each failure to the command's end, with its report."""
    with _lab("embedded") as lab:

        def end(name: str, *flags: object, harm: Callable[[], object] | None = None) -> None:
            out, start_s = _new_folder(lab), time.monotonic()
            process = lab.start(*_RUN, *lab.flags(out), *JOB, "--write-switches", *flags)
            if harm:
                rig.wait_for_steps(process, out, lines=20)
                harm()
                start_s = time.monotonic()
            process.communicate()
            taken_s, summary = time.monotonic() - start_s, _summary(out)
            left = [words for words in lab.left_over().values() if not words.startswith("sshd")]
            kept_bytes = summary["bytes"]["delivered"]
            print(f"{name}: {taken_s:.1f} s, {len(left)} processes left, results of {kept_bytes:,} bytes")
            print("   ", str(summary["error"]).splitlines()[0])

        def unplug() -> None:
            """Down at the server's end, packets vanish, and ssh is told nothing."""
            lab.call("ip", "-n", "node3", "link", "set", "login", "down")
            lab.call("ip", "neighbour", "replace", "10.9.3.2", "lladdr", "02:00:00:00:00:01", "dev", "login3")

        end("another version", "--launcher", lab.other_version("node3"))
        end("a killed agent", harm=lambda: lab.call("kill", "-9", lab.agent("node3")))
        end("a killed launcher", harm=lambda: lab.call("kill", "-9", lab.launcher("node3")))
        end("a host that becomes unreachable", harm=unplug)
        end("an unreachable host")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (mininet, iperf3, endings)}
    if not rig.is_possible() or not parts.keys() >= set(sys.argv[1:]):
        sys.exit(f"{__doc__}It needs sshd and iperf3.")
    for name in sys.argv[1:] or parts:
        parts[name]()

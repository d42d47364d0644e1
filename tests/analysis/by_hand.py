"""A small run whose records are written by hand, so that every figure of its summary is known.

Real times within an iteration of 4 s, on `leafspine` (400 Gbit/s), with bytes ÷ 1,000 and rates ÷ 10,000:

    h1  forward 0-1 (0.25 of it inside the server), then 50 GB to h3 from 1 to 3
    h2  forward 0-0.5, and from 1 to 3 it sends 50 GB to h4
    h3  optimizer 3-4

Both flows hash onto leaf1 → spine1, which is therefore full for those two seconds.
"""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from testbed import topology
from testbed.analysis.summary import finish
from testbed.base import inputs
from testbed.experiment import opening
from testbed.experiment.settings import Settings
from testbed.job import Activity, Flow, Job, Step
from testbed.runfolder.recorder import Recorder
from testbed.runfolder.records import Drops, FlowTotals, Outcome, PortSample, StepRecord
from testbed.scaling import Scale
from testbed.topology.routes import Routes, flow_hash

FABRIC = topology.load("leafspine")
SCALE = Scale(1000, 10_000)
TRUE_SIZE = Scale(1, 10)  # with the same emulated times
SIZE = 50_000_000  # emulated bytes of each message
TIMES = {0: (0, 1), 1: (0, 0.5), 2: (1, 3), 3: (1, 3), 4: (3, 4)}
OUTCOME = Outcome(Drops(queue=6), packet_hops=1234, ecn_marks=40)


def path_of(flow):
    ends = FABRIC.host[flow.source].ip, FABRIC.host[flow.destination].ip
    return Routes(FABRIC).path(flow.source, flow.destination, flow_hash(*ends, 17, flow.source_port, 4791))


def through_spine1(source, destination):
    flows = (Flow(source, destination, port) for port in range(50_000, 50_100))
    return next(flow for flow in flows if path_of(flow)[1].peer == "spine1")


JOB = Job(
    SCALE,
    iterations=2,
    flows=(through_spine1("h1", "h3"), through_spine1("h2", "h4")),
    activities=(
        Activity("layers", "compute", "forward", inside_s=(("tp", 0.25),)),
        Activity("bucket", "dp", "gradients", "all_reduce", size_bytes=10**11, group_size=4),
        Activity("step", "compute", "optimizer"),
    ),
    steps=(
        Step("h1", 0, after_previous=(4,), duration_s=10, fixed_s=2.5),
        Step("h2", 0, after_previous=(4,), duration_s=5),
        Step("h1", 1, after=(0,), flow=0, size_bytes=SIZE),
        Step("h2", 1, after=(0, 1), flow=1, size_bytes=SIZE),
        Step("h3", 2, after=(2, 3), duration_s=10),
    ),
)


def begin(folder, job=JOB, name="by-hand", **settings):
    """A recorder on a folder that has been begun."""
    breakdown = {"compute": 2.0, "dp": 1.5}
    plan = {
        "model": {"name": name},
        "ranks": 4,
        "placement": ["h1", "h2", "h3", "h4"],
        "predicted": {"iteration_s": 3.5, "breakdown_s": breakdown, "ideal_breakdown_s": breakdown},
        "traffic_matrix": {"h1": {"h3": 5 * 10**10}, "h2": {"h4": 5 * 10**10}},
        "notes": [],
    }
    setup = SimpleNamespace(
        settings=Settings.of(**settings),
        switch=settings.get("switch", "embedded"),
        topology=FABRIC,
        threads=1,
        programs=SimpleNamespace(switches={}, distinct=(), notes=(), compilers=("embedded",)),
        plan=SimpleNamespace(hashed=True),
        job=job,
        arrivals=None,
        faults=(),
        folder=folder,
    )
    inputs.Record().saved_in(folder)
    with mock.patch.object(opening.document, "describe", return_value=plan):
        opening.begin(setup)
    return Recorder(folder, FABRIC, job)


def steps(iteration, from_s, attempt=0, stretch=1.0):
    return [
        StepRecord(step, iteration, (from_s + start) * 10 * stretch, (from_s + end) * 10 * stretch, attempt)
        for step, (start, end) in TIMES.items()
    ]


def samples(iterations=2):
    """Every port, each half of a real second."""
    hops = [port for flow in JOB.flows for port in path_of(flow)]
    for half in range(8 * iterations + 1):
        done, within = divmod(half, 8)
        sent = int(SIZE * (done + min(1, max(0, (within - 2) / 4))))
        for switch in FABRIC.switch:
            for number in FABRIC.ports[switch]:
                tx = sent * sum((port.node, port.number) == (switch, number) for port in hops)
                rx = sent * sum((port.peer, port.peer_number) == (switch, number) for port in hops)
                full = switch == "leaf1" and tx > sent
                queue = 50 if full and 3 <= within <= 6 else 0
                lost, marked = (3 * sent // SIZE, 20 * sent // SIZE) if full else (0, 0)
                yield PortSample(
                    5.0 * half, switch, number, rx // 4096, rx, tx // 4096, tx, lost, marked, queue, queue
                )


def record(folder, outcome=OUTCOME, stretch=1.0, extra=lambda recorder: None, resent=0, **given):
    """The whole run, summed up. `stretch` makes its steps that many times as long."""
    recorder = begin(folder, **given)
    recorder.ports(samples())
    recorder.steps(reversed(steps(0, 0, stretch=stretch) + steps(1, 4, stretch=stretch)))
    recorder.flows(FlowTotals(flow, 2 * SIZE, 100, resent * flow, 0, 5) for flow in (0, 1))
    extra(recorder)
    recorder.close(outcome)
    return finish(folder, wall_s=1.0)


def with_checkpoint(background):
    """The job, with a checkpoint that h3 writes for 2 s after its step."""
    saving = Activity("save", "checkpoint", "checkpoint", "write", size_bytes=10**10, requests=7)
    return replace(
        JOB,
        iterations=1,
        checkpoint_every=1,
        activities=(*JOB.activities, replace(saving, background=background)),
        steps=(*JOB.steps, Step("h3", 3, after=(4,), duration_s=20, when="checkpoint")),
    )

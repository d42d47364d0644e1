"""Picks a scale that this machine can keep up with, from a short flood through the fabric itself."""

from __future__ import annotations

import math
from functools import partial

from testbed import scaling
from testbed.base import units
from testbed.base.errors import InputError, RunError
from testbed.base.inputs import Record
from testbed.base.usercode import Scripting
from testbed.driver.setup import RunOptions
from testbed.engine.core import binding
from testbed.job import WIRES
from testbed.live.bringup import bring_up
from testbed.live.fabric import sandbox
from testbed.live.fabric.init import Outside
from testbed.live.fabric.switches import Blueprint
from testbed.p4.programs import Programs
from testbed.p4runtime.client.thresholds import Queues
from testbed.plan.planning import Plan
from testbed.scaling import EmulatedLink, Scale
from testbed.topology.graph import Topology
from testbed.topology.routes import Routes

# The data hops of a faithful run, as a share of the flood's. Acknowledgements, agents, polling and timers
# that wake for single packets take the rest, and the verdict wants half of the machine idle.
USABLE_SHARE = {"bmv2": 0.08, "embedded": 0.1}
# More would add little accuracy, and with this limit all fast machines pick the same scale.
MOST_HOPS_PER_S = {"bmv2": 4096, "embedded": 16384}

_FLOOD_S, _FLOODS = 0.15, 3
_MOST_PAIRS = 64
_UNMEASURED_HOPS_PER_S = 16_000.0
_ALWAYS_TRIED_HOPS_PER_S = 50_000  # a pinned R that needs fewer is left to the verdict
_HOPELESS = {"bmv2": 2, "embedded": 10}  # times the flood's rate, whose one sender cannot fill the engine


def choose_scale(run: RunOptions, plan: Plan, switch: str, programs: Programs) -> Scale:
    """S and R, where the settings leave them on auto. A pinned R that no run could keep is refused."""
    topology = plan.topology
    scripting = Scripting(Record(), run.seed, run.hook_limit)
    if switch == "embedded" or plan.wire.protocol != WIRES["tcp"].protocol:
        binding.core()  # once, and before anything starts, so that a missing compiler is named
    if run.slowdown is None:
        usable = USABLE_SHARE[switch] * measure(topology, programs, switch, scripting)
        # A power of two, so that the drift of a machine's speed seldom changes the scale between runs.
        hops_per_s = min(2.0 ** math.floor(math.log2(usable)), MOST_HOPS_PER_S[switch])
        return scaling.for_wall_clock(plan.load, run.budget, hops_per_s, run.scale, None)

    scale = scaling.for_wall_clock(plan.load, run.budget, MOST_HOPS_PER_S[switch], run.scale, run.slowdown)
    needed = scale.emulated_rate(plan.load.peak_hops_per_s)
    if needed > _ALWAYS_TRIED_HOPS_PER_S and needed > _HOPELESS[switch] * (
        most := measure(topology, programs, switch, scripting)
    ):
        fastest_bps = scale.emulated_rate(max(link.rate_bps for link in topology.links))
        raise InputError(
            f"--slowdown {run.slowdown:g} asks for links of {units.format_rate(fastest_bps)} and "
            f"{needed:,.0f} packet hops a second, but this machine's CPU forwards about {most:,.0f}. "
            "Use --slowdown auto, or --clock virtual."
        )
    return scale


def measure(topology: Topology, programs: Programs, switch: str, scripting: Scripting) -> float:
    """The full packets a second that the switches send, in all, when nothing limits them but the CPU."""
    unshaped = dict.fromkeys(topology.links, EmulatedLink(100e9, 0.0, buffer_packets=256, buffer_bytes=2**20))
    blueprint = Blueprint(topology, programs, Queues(unshaped, frame_bytes=WIRES["tcp"].frame_bytes))
    try:
        return sandbox.call(partial(_flood, blueprint, switch, scripting)) or _UNMEASURED_HOPS_PER_S
    except RunError:  # the run itself will meet it again, and has a folder to keep the logs in
        return _UNMEASURED_HOPS_PER_S


def _flood(blueprint: Blueprint, switch: str, scripting: Scripting, _: Outside) -> float:
    hosts, routes = list(blueprint.topology.host), Routes(blueprint.topology)
    half = len(hosts) // 2
    pairs = list(zip(hosts, hosts[half:] + hosts[:half], strict=True))[:: 1 + len(hosts) // _MOST_PAIRS]
    if not half:
        return 0.0
    hops = sum(len(routes.path(*pair, 0)) - 1 for pair in pairs) / len(pairs)
    with scripting.applied(), bring_up(blueprint, switch) as fabric, fabric.probes() as probes:
        rates = sorted(probes.flood(pairs, _FLOOD_S) for _ in range(_FLOODS))
    return hops * rates[_FLOODS // 2]

"""How long a run in virtual time will keep its user waiting."""

from __future__ import annotations

from testbed.driver.setup import Setup
from testbed.scaling import Scale

# On the machine of docs/performance.md. Others differ by a factor of two or so.
_START_S, _HOP_S, _STEP_S, _FLOW_S = 1.0, 170e-9, 20e-6, 80e-6
_VALUE_S = 15e-9  # of in-network aggregation
_HOOKED_PACKET_S = 1.2e-6  # with a congestion control in Python
_HOSTS_THAT_DOUBLE_A_HOP = 1200
_GAIN_OF_THREADS = 1.5


def in_virtual_time(setup: Setup, scale: Scale) -> float:
    """The seconds that a set-up's job takes at a scale, with the runs that measure its faults' costs."""
    hop_s = _HOP_S * (1 + len(setup.topology.hosts) / _HOSTS_THAT_DOUBLE_A_HOP)
    hop_s /= _GAIN_OF_THREADS if setup.threads > 1 else 1
    one_s = scale.emulated_bytes(setup.plan.load.hops) * hop_s + len(setup.job.flows) * _FLOW_S
    one_s += sum(len(flows.source) for flows in setup.plan.open_loops.values()) * _FLOW_S / 2
    one_s += scale.emulated_bytes(setup.plan.load.values) * _VALUE_S
    one_s += len(setup.job.steps) * setup.job.iterations * _STEP_S
    if setup.transport.algorithm == "python":
        one_s += scale.emulated_bytes(setup.plan.load.packets) * _HOOKED_PACKET_S
    return _START_S + one_s * (1 + len(setup.costed_faults(scale)))


def describe(time_s: float) -> str:
    """An estimate, with no more digits than it has."""
    if time_s < 8:
        return "a few seconds"
    if time_s < 95:
        return f"about {round(time_s, -1):.0f} s"
    return f"about {time_s / 60:.0f} min" if time_s < 7200 else f"about {time_s / 3600:,.0f} h"

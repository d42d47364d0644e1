"""Asks a user's `--estimator` what their program has seen."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from testbed.base import usercode
from testbed.base.errors import RunError, quote
from testbed.driver.setup import Setup
from testbed.p4 import hooks
from testbed.p4runtime.client.controller import SwitchHandle
from testbed.topology.routes import flow_key
from testbed.virtual.bursts import Report
from testbed.virtual.fabric import Fabric


class Flow(NamedTuple):
    """A flow, as `estimate` gets it."""

    flow: int
    source: str
    destination: str
    source_ip: str
    destination_ip: str
    protocol: int
    source_port: int
    destination_port: int

    @property
    def key(self) -> bytes:
        """The five-tuple, as `HashFlow` hashes it."""
        return flow_key(
            self.source_ip, self.destination_ip, self.protocol, self.source_port, self.destination_port
        )


class _EndedSwitch(SwitchHandle):
    """Nothing changes any more, so a register is read once and not for every flow."""

    def register(self, name: str) -> list[int]:
        kept = vars(self).setdefault("_kept", {})
        return kept[name] if name in kept else kept.setdefault(name, super().register(name))

    def set_register(self, name: str, index: int, value: int) -> None:
        super().set_register(name, index, value)
        vars(self).pop("_kept", None)


class Estimator:
    """What its functions raise ends the run, with the line of its file."""

    def __init__(self, path: Path, setup: Setup, fabric: Fabric) -> None:
        self._path, self._setup, self._fabric = path, setup, fabric
        self._module = hooks.load_estimator(path, setup.programs.controller)
        self.has_flows, self.has_queues = (hasattr(self._module, name) for name in hooks.ESTIMATORS)
        self._known: set[Report] = set()

    def _handle(self, switch: str, kind: type[SwitchHandle]) -> SwitchHandle:
        return kind(self._fabric.clients[switch], self._setup.programs.switches[switch].program, self._fabric)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            reason, place = usercode.explain(error, self._path)
            raise RunError(f"the estimator failed: {place}: {reason}") from None

    def estimates(self, switch: str, flows: list[int]) -> list[float]:
        """The bytes of each flow; NaN where it has no answer."""
        handle, job, host = self._handle(switch, _EndedSwitch), self._setup.job, self._setup.topology.host
        found = []
        with self._calling():
            for number in flows:
                source, destination, port = job.flow(number)
                addresses = host[source].ip, host[destination].ip, job.wire.protocol, port, job.wire.port
                value = self._module.estimate(handle, Flow(number, source, destination, *addresses))
                found.append(
                    math.nan if value is None else _number(value, "estimate must give bytes, or None")
                )
        return found

    def new_reports(self, time_s: float) -> list[Report]:
        """What `queues` gives for every switch, and has not given before."""
        reports: list[Report] = []
        with self._calling():
            for switch in self._fabric.switches if self.has_queues else ():
                for report in self._module.queues(self._handle(switch, SwitchHandle), time_s) or ():
                    wanted = "queues must give a port, a time in seconds and packets, for each report"
                    if not isinstance(report, tuple | list) or len(report) != 3:
                        raise RunError(f"{wanted}, and gave {quote(report)}.")
                    port, at_s, packets = (_number(value, wanted) for value in report)
                    if port not in self._setup.topology.ports[switch]:
                        raise RunError(f"queues reported port {port:g}, which {switch} does not have.")
                    if not 0 <= at_s <= time_s + 1e-6:
                        raise RunError(
                            f"queues reported {at_s:g} s at {time_s:g} s. P4's timestamps are in µs."
                        )
                    reports.append((switch, int(port), at_s, packets))
        reports = [report for report in dict.fromkeys(reports) if report not in self._known]
        self._known.update(reports)
        return reports


def _number(value: object, wanted: str) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise RunError(f"{wanted}, and gave {quote(value)}.")
    return float(value)

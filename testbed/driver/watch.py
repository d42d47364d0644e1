"""`--watch`: link load and queues in the terminal, while a run goes on. It serves both clocks."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

import rich
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from testbed.base.units import format_duration
from testbed.driver.setup import Setup
from testbed.plan.open_loop import CATEGORY as FLOWS
from testbed.runfolder.records import PortSample

_REFRESH_S, _LINE_PERIOD_S = 0.25, 1.0
_OTHER_ROWS = 6  # of the terminal, beside the ports'


class _Row(NamedTuple):
    name: str
    load: float
    queue_packets: int | None
    buffer_packets: int
    marks: int
    drops: int


class Watch:
    """A table that is redrawn in place, and stays; where the output is no terminal, a line a second."""

    def __init__(self, setup: Setup) -> None:
        self._ports, self._scale = setup.topology.ports, setup.job.scale
        self._links = setup.links
        self._queues = setup.queues(self._links)
        self._console = rich.get_console()
        self._live = Live(console=self._console, auto_refresh=False)
        self._before: dict[tuple[str, int], PortSample] = {}
        self._peaks: dict[tuple[str, int], int] = {}  # since the last table
        self._due_s = 0.0
        self._activities = setup.job.activities
        self._unshown: tuple[Iterable[PortSample], float, Collection[int]] | None = None

    def __enter__(self) -> Watch:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if self._unshown:
                self._draw(*self._unshown)
        finally:
            self._live.stop()

    def show(self, samples: Iterable[PortSample], share_done: float, under_way: Collection[int]) -> None:
        """Take one poll of all ports, and the activities then."""
        polled = list(map(PortSample._make, samples))
        for each in polled:
            if each.queue_max is not None:
                key = each.switch, each.port
                self._peaks[key] = max(each.queue_max, self._peaks.get(key, 0))
        self._unshown = polled, share_done, under_way
        if time.monotonic() >= self._due_s:
            self._draw(*self._unshown)

    def _draw(self, samples: Iterable[PortSample], share_done: float, under_way: Collection[int]) -> None:
        self._unshown = None
        now = {(each.switch, each.port): each for each in samples}
        rows = [self._row(self._before[key], sample) for key, sample in now.items() if key in self._before]
        self._before, self._peaks = now, {}
        if not rows:
            return
        real_s = self._scale.real_s(next(iter(now.values())).time_s)
        heading = f"{share_done:.0%} done, {format_duration(real_s)} of real time"
        if phases := self._phases(under_way):
            heading += f", in {phases}"
        if self._console.is_terminal:
            self._live.update(Group(Text(heading), self._table(rows)), refresh=True)
        else:
            top = max(rows, key=_urgency)
            queue = "" if top.queue_packets is None else f", queue {top.queue_packets} packets"
            print(f"{heading}; busiest: {top.name} at {top.load:.0%}{queue}", flush=True)
        self._due_s = time.monotonic() + (_REFRESH_S if self._console.is_terminal else _LINE_PERIOD_S)

    def _phases(self, under_way: Collection[int]) -> str:
        """Such as `backward + gradients`, with each job's name where there are several."""
        by_job: dict[str, dict[str, None]] = {}
        for activity in map(self._activities.__getitem__, sorted(under_way)):
            if activity.category != FLOWS:
                by_job.setdefault(activity.job, {})[activity.phase] = None
        return ", ".join(" + ".join(phases) + f" (job {job})" * bool(job) for job, phases in by_job.items())

    def _row(self, before: PortSample, now: PortSample) -> _Row:
        port = self._ports[now.switch][now.port]
        link, elapsed_s = self._links[port.link], now.time_s - before.time_s
        load = 8 * (now.tx_bytes - before.tx_bytes) / elapsed_s / link.rate_bps if elapsed_s > 0 else 0.0
        name, peak = f"{now.switch} -> {port.peer}", self._peaks.get((now.switch, now.port))
        return _Row(name, min(load, 1.0), peak, self._queues.most_packets(port), now.ecn_marks, now.drops)

    def _table(self, rows: list[_Row]) -> Table:
        table = Table("port", "load", "", "queue (packets)", "", "marks", "drops", box=None)
        for column in table.columns[2::2] + table.columns[5:]:
            column.justify = "right"
        # The busiest that fit, but in the topology's order, so that rows do not jump about.
        shown = set(sorted(rows, key=_urgency, reverse=True)[: max(4, self._console.height - _OTHER_ROWS)])
        for row in filter(shown.__contains__, rows):
            table.add_row(
                Text(row.name),
                ProgressBar(1.0, row.load, width=16, complete_style="green", finished_style="green"),
                f"{row.load:.0%}",
                ProgressBar(row.buffer_packets, row.queue_packets or 0, width=15, finished_style="red"),
                "" if row.queue_packets is None else str(row.queue_packets),
                f"{row.marks:,}",
                f"{row.drops:,}",
            )
        return table


def _urgency(row: _Row) -> tuple[float, float, int]:
    return round(row.load, 1), row.queue_packets or 0, row.marks + row.drops

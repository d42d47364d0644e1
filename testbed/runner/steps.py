"""Runs some hosts' share of a job. It does no I/O and reads no clock: a `World` does both for it.

An agent has one runner for its own host, and the virtual clock has one for each job. Messages and
signals are named by tokens: whole numbers below 2**63 that mean the same to every runner of the job.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Protocol

from testbed.job import Job, When
from testbed.runfolder.records import StepRecord

_ABSENT = -1  # a count of dependencies that never falls to zero


class World(Protocol):
    """What a runner needs. No method may call back into the runner before it returns."""

    def now(self) -> float:
        """Emulated seconds since the job started."""

    def send(self, flow: int, size_bytes: int, token: int) -> None:
        """Queue a message. The far runner then gets `delivered(token)`, and this one `acknowledged`."""

    def signal(self, host: str, token: int) -> None:
        """Have another runner's host get `signalled(token)`, without using the fabric."""

    def call_at(self, time_s: float, action: Callable[[], None]) -> None:
        """Call `action` then. The time may have passed."""

    def record(self, record: StepRecord) -> None:
        """Keep a finished step."""


@dataclass(slots=True)
class _Followers:
    """By a step, what waits for it: our steps in this iteration and the next, and other runners' hosts."""

    now: dict[int, list[int]] = field(default_factory=dict)
    next: dict[int, list[int]] = field(default_factory=dict)
    hosts: dict[int, list[str]] = field(default_factory=dict)


@dataclass(slots=True)
class _Iteration:
    waiting: dict[int, int]  # for each of our steps, the dependencies that are left
    left: int  # our steps to finish, and messages to receive
    ready_s: dict[int, float] = field(default_factory=dict)  # when a waiting step's latest dependency ended


@dataclass(slots=True)
class _Gap:
    step: int
    iteration: int
    start_s: float
    due_s: float


def describe(job: Job, index: int, iteration: int) -> str:
    """An unfinished step for the user, by its rank and its collective."""
    step = job.steps[index]
    activity = job.activities[step.activity]
    host_of = job.placement.get(activity.job)
    rank = next((rank for rank in activity.ranks if not host_of or host_of[rank] == step.host), None)
    who = step.host if rank is None else f"rank {rank} on {step.host}"
    who += f" of job {activity.job}" if activity.job else ""
    kind = f"{activity.category} {activity.kind}".strip()
    what = f'{who} has not finished "{activity.name}" ({kind}) of iteration {iteration + 1}'
    if step.flow is None:
        return what
    if job.flows[step.flow].is_member:
        return f"{what}: a result from the switches is outstanding"
    return f"{what}: its message to {job.flows[step.flow].destination} is outstanding"


class Runner:
    """Starts each step when those before it have finished. Call `start`, then feed it events until `done`.

    `on_start(step, iteration)` is called as each step in `watch` starts. It may call any method.
    """

    def __init__(
        self,
        job: Job,
        hosts: Collection[str],
        world: World,
        watch: Collection[int] = (),
        on_start: Callable[[int, int], None] | None = None,
    ) -> None:
        self.job = job
        self.attempt = 0
        self.sent_bytes = 0  # over all attempts
        self._hosts = frozenset(hosts)
        self._world = world
        self._watch = frozenset(watch)
        self._on_start = on_start
        self._own = [index for index, step in enumerate(job.steps) if step.host in self._hosts]
        self._inbound = [
            index
            for index, step in enumerate(job.steps)
            if step.flow is not None and job.flows[step.flow].destination in self._hosts
        ]
        self._on_finish = _Followers()  # a gap ends, or a message is acknowledged
        self._on_arrival = _Followers()  # a message is delivered, or a signal comes
        self._connect()
        self._templates: dict[tuple[frozenset[When], ...], tuple[dict[int, int], list[int], int]] = {}
        self._slowness: dict[str, float] = {}
        self._early: list[tuple[Callable[[int], None], int]] = []  # from runners that started before us
        self._timers = 0
        self._draining = False
        self._reset(0)

    def _connect(self) -> None:
        steps, flows = self.job.steps, self.job.flows
        for index, step in enumerate(steps):
            ours = step.host in self._hosts
            for lagged, earlier in enumerate((step.after, step.after_previous)):
                for before in earlier:
                    origin, flow = steps[before].host, steps[before].flow
                    arrives = flow is not None and step.host != origin
                    if flow is not None and arrives:
                        origin = flows[flow].destination
                    seen_here = origin in self._hosts
                    if not ours and not seen_here:
                        continue
                    followers = self._on_finish if seen_here and not arrives else self._on_arrival
                    if ours:
                        (followers.next if lagged else followers.now).setdefault(before, []).append(index)
                    elif step.host not in followers.hosts.setdefault(before, []):
                        followers.hosts[before].append(step.host)
        alike: dict[tuple[int, ...], list[int]] = {}  # an exchange's messages mostly have the same followers
        for table in self._on_finish.now, self._on_finish.next, self._on_arrival.now, self._on_arrival.next:
            for before, later in table.items():
                table[before] = alike.setdefault(tuple(later), later)

    def _reset(self, first: int) -> None:
        self._first = self._unopened = first
        self._running = False
        self._resume_timer: int | None = None
        self._open: dict[int, _Iteration] = {}
        self._ready: deque[tuple[int, int, float]] = deque()
        self._gaps: dict[int, _Gap] = {}
        self._sent: dict[int, float] = {}
        self._free_s: dict[str, float] = {}
        self._finished = 0

    @property
    def done(self) -> bool:
        """Whether our hosts have finished every iteration, and received every message."""
        return self._running and not self._open and self._unopened >= self.job.iterations

    @property
    def iteration(self) -> int:
        """The earliest iteration, from 0, that our hosts have not finished."""
        return min(self._open, default=self._unopened)

    @property
    def progress(self) -> float:
        """The share of our steps that have finished."""
        if self.done:
            return 1.0
        left = sum(state.left for state in self._open.values())
        opened = (self._unopened - self._first) * self._finished / max(1, self._finished + left)
        return (self._first + opened) / self.job.iterations

    @property
    def computing(self) -> bool:
        """Whether a timer is running, so that silence on the fabric is no sign of being stuck."""
        return bool(self._gaps) or self._resume_timer is not None

    @property
    def under_way(self) -> tuple[int, ...]:
        """The activities of the oldest running gap and the oldest message, apart from the background."""
        job = self.job
        gaps, messages = (gap.step for gap in self._gaps.values()), (self._decode(t)[1] for t in self._sent)
        found: list[int] = []
        for steps in gaps, messages:
            activities = (job.steps[step].activity for step in steps)
            found += islice((each for each in activities if not job.activities[each].background), 1)
        return tuple(found)

    def start(self) -> None:
        """Begin the first iteration now."""
        self._running = True
        self._open_through(self._first, self._world.now())
        early, self._early = self._early, []
        for handle, token in early:
            handle(token)
        self._drain()

    def restart(self, iteration: int, delay_s: float) -> None:
        """Drop all work; after `delay_s`, restore and go on from `iteration`. Call it on every runner.

        Messages that were already sent may still arrive, and are ignored.
        """
        self.attempt += 1
        self._reset(iteration)
        self._resume_timer = self._set_timer(self._world.now() + delay_s)

    def set_slowness(self, host: str, factor: float) -> None:
        """Make a host's compute take `factor` times as long from now on, in the running gaps too."""
        now_s = self._world.now()
        steps = self.job.steps
        running = [
            (token, gap, self._duration_s(gap.step))
            for token, gap in self._gaps.items()
            if steps[gap.step].host == host and gap.due_s > now_s and not steps[gap.step].exclusive
        ]
        self._slowness[host] = factor
        for token, gap, was_s in running:
            del self._gaps[token]
            gap.due_s = now_s + (gap.due_s - now_s) * self._duration_s(gap.step) / was_s
            self._gaps[self._set_timer(gap.due_s)] = gap

    def delivered(self, token: int) -> None:
        """A whole message has reached one of our hosts."""
        if event := self._current(token, self.delivered):
            now_s = self._world.now()
            self._open_through(event[1], now_s)
            self._release(self._on_arrival, *event, now_s)
            self._count(event[1], now_s)
            self._drain()

    def signalled(self, token: int) -> None:
        """Another runner has finished a step that one of ours follows."""
        if event := self._current(token, self.signalled):
            self._release(self._on_arrival, *event, self._world.now())
            self._drain()

    def acknowledged(self, token: int) -> None:
        """A message of ours has been acknowledged in full."""
        start_s = self._sent.pop(token, None)
        if start_s is not None:
            _, step, iteration = self._decode(token)
            self._finish(step, iteration, start_s, self._world.now())
            self._drain()

    def _timer(self, token: int) -> None:
        if token == self._resume_timer:
            self._resume_timer = None
            self.start()
        elif gap := self._gaps.pop(token, None):
            # What follows counts from the due time, so that late timers do not add up along a chain of gaps.
            self._finish(gap.step, gap.iteration, gap.start_s, gap.due_s)
            self._drain()

    def stuck(self, most: int = 3) -> list[str]:
        """What our hosts wait for, by rank and collective: the oldest unacknowledged messages first."""
        found = [describe(self.job, *self._decode(token)[1:]) for token in list(self._sent)[: 16 * most]]
        if not found and self._open:
            waiting = self._open[self.iteration].waiting
            # Steps are in dependency order, so the first that has not started waits for another runner.
            step = next((step for step in self._own if waiting[step] > 0), None)
            others = self._inbound if step is None else self.job.steps[step].after
            blamed = [index for index in others if self.job.steps[index].host not in self._hosts]
            found = [describe(self.job, index, self.iteration) for index in blamed[-1:] or [step or 0]]
        return list(dict.fromkeys(found))[:most]

    def _token(self, step: int, iteration: int) -> int:
        return (self.attempt * self.job.iterations + iteration) * len(self.job.steps) + step

    def _decode(self, token: int) -> tuple[int, int, int]:
        rest, step = divmod(token, len(self.job.steps))
        attempt, iteration = divmod(rest, self.job.iterations)
        return attempt, step, iteration

    def _current(self, token: int, handle: Callable[[int], None]) -> tuple[int, int] | None:
        """The step and iteration of an event of this attempt. One that is early is kept for later."""
        attempt, step, iteration = self._decode(token)
        if attempt == self.attempt and self._running:
            return step, iteration
        if attempt >= self.attempt:
            self._early.append((handle, token))
        return None

    def _set_timer(self, time_s: float) -> int:
        self._timers += 1
        self._world.call_at(time_s, partial(self._timer, self._timers))
        return self._timers

    def _template(self, iteration: int) -> tuple[dict[int, int], list[int], int]:
        """An iteration's counts of dependencies, its steps that have none, and its number of events."""
        calendar, steps = self.job.calendar, self.job.steps
        now = calendar.occasions(iteration, self._first)
        before = calendar.occasions(iteration - 1, self._first) if iteration > self._first else frozenset()
        if (now, before) not in self._templates:
            waiting = dict.fromkeys(self._own, _ABSENT)
            present = [index for index in self._own if steps[index].when in now]
            for index in present:
                waiting[index] = sum(steps[other].when in now for other in steps[index].after)
                waiting[index] += sum(steps[other].when in before for other in steps[index].after_previous)
            events = len(present) + sum(steps[index].when in now for index in self._inbound)
            self._templates[now, before] = waiting, [i for i in present if not waiting[i]], events
        return self._templates[now, before]

    def _open_through(self, last: int, time_s: float) -> None:
        """Open the iterations up to `last`, and further ones until one has something for us."""
        while self._unopened < self.job.iterations and (self._unopened <= last or not self._open):
            iteration = self._unopened
            self._unopened += 1
            waiting, roots, events = self._template(iteration)
            if events:
                self._open[iteration] = _Iteration(waiting.copy(), events)
                self._ready.extend((step, iteration, time_s) for step in roots)

    def _release(self, followers: _Followers, step: int, iteration: int, time_s: float) -> None:
        for host in followers.hosts.get(step, ()):
            self._world.signal(host, self._token(step, iteration))
        if step in followers.now:
            self._satisfy(followers.now[step], iteration, time_s)
        if step in followers.next:
            self._satisfy(followers.next[step], iteration + 1, time_s)

    def _satisfy(self, steps: list[int], iteration: int, time_s: float) -> None:
        if iteration >= self._unopened:
            self._open_through(iteration, time_s)
        state = self._open.get(iteration)
        if state is None:
            return
        waiting, ready_s = state.waiting, state.ready_s
        for step in steps:
            left = waiting[step] = waiting[step] - 1
            if left == 0:
                self._ready.append((step, iteration, max(time_s, ready_s.pop(step, time_s))))
            elif left > 0 and time_s > ready_s.get(step, 0.0):
                ready_s[step] = time_s

    def _count(self, iteration: int, time_s: float) -> None:
        self._finished += 1
        state = self._open[iteration]
        state.left -= 1
        if not state.left:
            del self._open[iteration]
            self._open_through(iteration, time_s)

    def _finish(self, step: int, iteration: int, start_s: float, end_s: float) -> None:
        self._world.record(StepRecord(step, iteration, start_s, end_s, self.attempt))
        self._release(self._on_finish, step, iteration, end_s)
        self._count(iteration, end_s)

    def _duration_s(self, index: int) -> float:
        step = self.job.steps[index]
        return step.fixed_s + (step.duration_s - step.fixed_s) * self._slowness.get(step.host, 1.0)

    def _drain(self) -> None:
        """Start every step that is ready. A loop, since gaps of no length may form long chains."""
        if self._draining:
            return
        self._draining = True
        try:
            while self._ready:
                self._begin(*self._ready.popleft())
        finally:
            self._draining = False

    def _begin(self, index: int, iteration: int, time_s: float) -> None:
        if index in self._watch and self._on_start:
            attempt = self.attempt
            self._on_start(index, iteration)
            if self.attempt != attempt:
                return
        step = self.job.steps[index]
        if step.flow is not None:
            token = self._token(index, iteration)
            self._sent[token] = time_s
            self.sent_bytes += step.size_bytes
            self._world.send(step.flow, step.size_bytes, token)
        elif not step.duration_s:
            self._finish(index, iteration, time_s, time_s)
        else:
            if step.exclusive:
                time_s = max(time_s, self._free_s.get(step.host, time_s))
                self._free_s[step.host] = time_s + self._duration_s(index)
            gap = _Gap(index, iteration, time_s, time_s + self._duration_s(index))
            self._gaps[self._set_timer(gap.due_s)] = gap

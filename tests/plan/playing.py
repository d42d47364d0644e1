"""Plays a job on a fabric of fluid flows. It shares no code with the prediction, and so can check it."""

import heapq
import itertools
import math
from collections import Counter, deque

from testbed import topology
from testbed.experiment.prepare import make_plan
from testbed.experiment.settings import Settings
from testbed.plan.lower.lowering import lower
from testbed.runner.steps import Runner
from testbed.scaling import Scale
from testbed.topology.routes import Routes, flow_hash


def planned(experiment=None, **settings):
    return make_plan((Settings.read(experiment) if experiment else Settings.of()).replace(**settings))


class FluidWorld:
    def __init__(self, job, fabric):
        self.job, self.now_s, self.records = job, 0.0, []
        self.delivered_bytes = Counter()
        self.runner = Runner(job, job.hosts, self)
        self._events, self._order, self._queues = [], itertools.count(), {}
        routes, wire = Routes(fabric), job.wire
        self._paths, self._byte_rates = [], {}
        for flow in job.flows:
            ends = fabric.host[flow.source].ip, fabric.host[flow.destination].ip
            value = flow_hash(*ends, wire.protocol, flow.source_port, wire.port)
            path = routes.path(flow.source, flow.destination, value)
            self._paths.append([(port.node, port.number) for port in path])
            for port in path:
                rate = job.scale.emulated_rate(port.link.rate_bps) / 8 * wire.payload_bytes / wire.frame_bytes
                self._byte_rates[port.node, port.number] = rate

    def now(self):
        return self.now_s

    def send(self, flow, size_bytes, token):
        self._queues.setdefault(flow, deque()).append([size_bytes, size_bytes, token])

    def call_at(self, time_s, action):
        heapq.heappush(self._events, (time_s, next(self._order), lambda _: action(), None))

    def record(self, record):
        self.records.append(record)

    def _rates(self):
        room, rising, rates = dict(self._byte_rates), set(self._queues), {}
        while rising:
            users = Counter(link for flow in rising for link in self._paths[flow])
            level = min(room[link] / count for link, count in users.items())
            full = {link for link, count in users.items() if room[link] / count <= level * (1 + 1e-9)}
            for flow in [flow for flow in rising if full.intersection(self._paths[flow])]:
                rising.remove(flow)
                rates[flow] = level
                for link in self._paths[flow]:
                    room[link] -= level
        return rates

    def _arrive(self, flow, size_bytes, token):
        """Each switch holds the last packet once, and each link delays it and its receipt by 1 µs."""
        path = self._paths[flow]
        delay_s = self.job.scale.emulated_s(len(path) * 1e-6)
        stored_s = sum(min(size_bytes, 4096) / self._byte_rates[link] for link in path[1:])
        self.delivered_bytes[flow] += size_bytes
        for trips, event in (1, self.runner.delivered), (2, self.runner.acknowledged):
            heapq.heappush(
                self._events, (self.now_s + stored_s + trips * delay_s, next(self._order), event, token)
            )

    def play(self):
        self.runner.start()
        rates = {}
        while self._events or self._queues:
            rates = rates if rates.keys() == self._queues.keys() else self._rates()
            step_s = min((self._queues[flow][0][0] / rate for flow, rate in rates.items()), default=math.inf)
            if self._events:
                step_s = min(step_s, max(0.0, self._events[0][0] - self.now_s))
            self.now_s += step_s
            for flow, rate in rates.items():
                queue = self._queues[flow]
                queue[0][0] -= rate * step_s
                if queue[0][0] < 1e-3:
                    self._arrive(flow, *queue.popleft()[1:])
                if not queue:
                    del self._queues[flow]
            while self._events and self._events[0][0] <= self.now_s * (1 + 1e-12):
                _, _, event, token = heapq.heappop(self._events)
                event(token)
        assert self.runner.done, self.runner.stuck()
        return self

    def iteration_s(self, name=None):
        job = self.job
        name = job.activities[0].job if name is None else name
        activities = ((job.activities[job.steps[r.step].activity], r.end_s) for r in self.records)
        end_s = max(
            end_s for activity, end_s in activities if activity.job == name and not activity.background
        )
        return job.scale.real_s(end_s / job.iterations)


def play(the_plan, packets=None, slowdown=1000.0):
    """Runs a plan at true size, or shrunk to so many packets in all."""
    scale = max(1.0, the_plan.load.packets / packets) if packets else 1.0
    return FluidWorld(lower(the_plan, Scale(scale, slowdown)), the_plan.topology).play()


def star(servers, gpus=1):
    return topology.nonblocking(servers, gpus, 400e9)

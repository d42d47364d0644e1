"""Slows a drawn link in each of several runs, and shows locate.py the in-band records alone."""

from collections import Counter

import numpy as np

from testbed.marking.practice import main

ANSWER = "locate.py"
LINKS = [f"leaf{leaf}-spine{spine}" for leaf in range(1, 5) for spine in (1, 2)]
# Figures of a port that show only demand. Each is a column, and what is made of it.
QUEUES = [("queue_packets", np.max), ("queue_packets", np.mean)]
WAITS = [("hop_latency_s", np.max), ("hop_latency_s", np.mean)]
USUAL_QUEUE, USUAL_WAIT = [("queue_packets", np.median)], [("hop_latency_s", np.median)]
FEWEST_PACKETS = [("flow", lambda rows: -len(rows))]


def _slowed(bench, link, per_cent, misleading, **job):
    """A case, if a queue forms on the link and each misleading figure peaks at another queue."""
    run = bench.run(p4="hpcc", fault=f"rate:{link}:{per_cent}%", **job)
    ports = [port for own in run.topology.ports.values() for port in own.values()]
    ends = [(port.node, port.number) for port in ports if port.link.name == link]
    records = run.table("in_band")
    seen = sorted(set(zip(records["switch"], records["port"], strict=True)))
    rows = {end: (records["switch"] == end[0]) & (records["port"] == end[1]) for end in seen}
    rows = {end: here for end, here in rows.items() if records["queue_packets"][here].max() >= 40}
    if not rows.keys() & ends:
        return None
    for column, figure in misleading:
        figures = {end: figure(records[column][here]) for end, here in rows.items()}
        if max(figures.values()) in map(figures.get, ends):
            return None
    return records, ends, f"{job['model']} with {link} at {per_cent}%"


def _plain(bench, random, link, misleading):
    while True:
        job = {"model": "alltoall", "size": "8MiB", "seed": random.randrange(2**31)}
        if case := _slowed(bench, link, random.randint(54, 60), misleading, **job):
            return case


def _masked(bench, random, links, misleading):
    """One flow takes the slow link up, and then collides with another on its way down."""
    while True:
        job = {"model": "permutation", "seed": random.randrange(2**31)}
        paths = [str(path).split() for path in bench.run(size="4kB", **job).table("flows")["ecmp_path"]]
        hops = [(f"{path[0]}-{path[1]}", f"{path[2]}-{path[1]}") for path in paths if len(path) == 3]
        ups, downs = Counter(up for up, _ in hops), Counter(down for _, down in hops)
        for up, down in hops:
            is_likely = up in links and ups[up] + downs[up] == 1 and downs[down] > 1
            if is_likely and (
                case := _slowed(bench, up, random.randint(54, 58), misleading, size="4MiB", **job)
            ):
                return case


def draw(bench, random):
    """Three runs for each goal, each with another link: a guess is right in all once in 336 times."""
    cases = []
    for usual, misleading in (USUAL_QUEUE, QUEUES), (USUAL_WAIT, QUEUES + WAITS):
        first, second, *rest = random.sample(LINKS, len(LINKS))
        runs = [_plain(bench, random, first, FEWEST_PACKETS), _plain(bench, random, second, usual)]
        cases.append(random.sample([*runs, _masked(bench, random, rest, misleading)], 3))
    return cases


def _judge(trial, runs):
    misses = []
    for records, ends, what in runs:
        match trial.call("slow_link", records):
            case [str(switch), int() | float() | str() as port]:
                if (switch, int(port) if str(port).isdecimal() else port) not in ends:
                    misses.append(f"; in {what}, it blames port {str(port)[:20]} of {switch[:20]}")
            case other:
                return False, f"slow_link must return a switch and then a port, not {str(other)[:80]}"
    return not misses, f"the link is found in {len(runs) - len(misses)} of {len(runs)} runs{''.join(misses)}"


def despite_long_queues(trial, cases):
    return _judge(trial, cases[0])


def despite_long_waits(trial, cases):
    return _judge(trial, cases[1])


GOALS = [despite_long_queues, despite_long_waits]


if __name__ == "__main__":
    main(__file__)

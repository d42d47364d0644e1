"""Runs my_cc.py alone on its links, in two incasts, and on a link that narrows for a while, unannounced."""

from testbed.marking.practice import main

ANSWER = "my_cc.py"


def _star(senders, delay_us=1):
    names = [f"h{number}" for number in range(1, senders + 2)]
    links = [f"{name} - s1" for name in names]
    return {"rate": "100Gbit/s", "delay": f"{delay_us}us", "hosts": names, "switches": ["s1"], "links": links}


def draw(bench, random):
    bench.run(topo=_star(1), model="incast", size="4kB")  # builds the switch, once for the class
    start_us = random.randint(100, 1500)
    end_us, per_cent = start_us + random.randint(3000, 6000), random.randint(15, 20)
    cases = {
        "alone": {"topo": _star(1), "size": f"{random.randint(36, 40)}MiB"},  # as long as the next two
        "incast": {"topo": _star(random.randint(7, 9)), "size": "4MiB"},
        "crowd": {"topo": _star(random.randint(16, 20)), "size": "2MiB"},
        "narrow": {
            "topo": _star(2, random.randint(8, 10)),
            "size": "32MiB",
            "ecn_min": "40kB",
            "ecn_max": "160kB",
            "fault": f"rate:h1-s1:{per_cent}%@{start_us}us..{end_us}us",
        },
    }
    cases = {
        name: {**case, "model": "incast", "seed": random.randrange(2**31)} for name, case in cases.items()
    }
    return {**cases, "narrowed": (start_us / 1e6, end_us / 1e6, per_cent / 100)}


def _slowness(run, lost_s=0):
    return run.iteration_s / (run.summary["predicted_iteration_s"] + lost_s)


def _queue(run, start_s, end_s):
    """The mean at the receiver's port, in the second half of that time."""
    ports = run.table("ports")
    is_settled = ((start_s + end_s) / 2 <= ports["time_s"]) & (ports["time_s"] <= end_s)
    return ports["queue_mean"][is_settled & (ports["peer"] == "h1") & (ports["queue_mean"] >= 0)].mean()


def _judge(trial, cases, name, most_packets, most_slowness=1.15):
    """The run, and whether it keeps the link full and the queue short. Sending little would do the last."""
    alone = trial.run(cc=trial.answer, **cases["alone"])
    if _slowness(alone) > 1.15:
        return None, False, f"a flow alone takes {_slowness(alone):.2f} times its ideal time (at most 1.15)"
    run = trial.run(cc=trial.answer, **cases[name])
    start_s, end_s, share = cases["narrowed"] if name == "narrow" else (0, run.iteration_s, 1)
    slowness, settled = _slowness(run, (end_s - start_s) * (1 - share)), _queue(run, start_s, end_s)
    said = (
        f"{len(run.topology.host) - 1} senders take {slowness:.2f} times the ideal "
        f"(at most {most_slowness}); the queue settles at {settled:.0f} packets (at most {most_packets})"
    )
    return run, slowness <= most_slowness and settled <= most_packets, said


def incast(trial, cases):
    run, met, said = _judge(trial, cases, "incast", 70)
    if not run:
        return False, said
    drops = run.summary["drops"]["queue"]
    return met and not drops, f"{said}; {drops:,} packets are dropped (none may be)"


def crowd(trial, cases):
    run, met, said = _judge(trial, cases, "crowd", 120)
    if not run:
        return False, said
    rates = run.table("flows")["goodput_bps"]
    fairness = rates.sum() ** 2 / (len(rates) * (rates**2).sum())
    return met and fairness >= 0.95, f"{said}; Jain's index is {fairness:.3f} (at least 0.95)"


def narrow_link(trial, cases):
    return _judge(trial, cases, "narrow", 25, 1.4)[1:]


GOALS = [incast, crowd, narrow_link]


if __name__ == "__main__":
    main(__file__)

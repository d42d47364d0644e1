"""Runs my_cc.py alone on its links, in two incasts, and behind a narrow link that it is not told of."""

from testbed.marking.practice import main

ANSWER = "my_cc.py"


def _star(hosts, delay_us=1, rate_to_h1="100Gbit/s"):
    names = [f"h{number}" for number in range(1, hosts + 1)]
    links = [{"between": "h1 - s1", "rate": rate_to_h1}, *(f"{name} - s1" for name in names[1:])]
    return {"rate": "100Gbit/s", "delay": f"{delay_us}us", "hosts": names, "switches": ["s1"], "links": links}


def draw(bench, random):
    bench.run(topo=_star(2), model="incast", size="4kB")  # builds the switch, once for the class
    narrow = _star(3, random.randint(16, 20), f"{random.randint(24, 30)}Gbit/s")
    cases = {
        "alone": {"topo": _star(2), "model": "permutation", "size": f"{random.randint(8, 10)}MiB"},
        "incast": {"topo": _star(1 + random.randint(7, 9)), "model": "incast", "size": "4MiB"},
        "crowd": {"topo": _star(1 + random.randint(16, 20)), "model": "incast", "size": "2MiB"},
        "narrow": {
            "topo": narrow,
            "model": "incast",
            "size": "20MiB",
            "ecn_min": "100kB",
            "ecn_max": "400kB",
        },
    }
    return {name: {**case, "seed": random.randrange(2**31)} for name, case in cases.items()}


def _slowness(run):
    return run.iteration_s / run.summary["predicted_iteration_s"]


def _judge(trial, cases, name, most_packets):
    """The run, and whether it keeps the link full and the queue short. Sending little would do the last."""
    alone = trial.run(cc=trial.answer, **cases["alone"])
    if _slowness(alone) > 1.15:
        return None, False, f"a flow alone takes {_slowness(alone):.2f} times its ideal time (at most 1.15)"
    run = trial.run(cc=trial.answer, **cases[name])
    ports = run.table("ports")
    queues = ports["queue_mean"][(ports["peer"] == "h1") & (ports["queue_mean"] >= 0)]
    settled = queues[len(queues) // 2 :].mean()
    said = (
        f"{len(run.topology.host) - 1} senders take {_slowness(run):.2f} times the ideal (at most 1.15); "
        f"the queue settles at {settled:.0f} packets (at most {most_packets})"
    )
    return run, _slowness(run) <= 1.15 and settled <= most_packets, said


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
    return _judge(trial, cases, "narrow", 100)[1:]


GOALS = [incast, crowd, narrow_link]


if __name__ == "__main__":
    main(__file__)

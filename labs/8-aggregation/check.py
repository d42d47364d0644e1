"""Runs all-reduces through add.p4. The hosts check every sum, and a wrong one ends the run."""

from testbed.marking.practice import main

ANSWER = "add.p4"
ALL_REDUCE = {"model": "allreduce", "algorithm": "in-network", "values": 64, "slots": 32}
LINKS = {"generator": "leafspine", "rate": "100Gbit/s"}
MOST_RATIO = 1.15


def draw(bench, random):
    return {
        "job": {**ALL_REDUCE, "size": f"{random.randint(200, 300)}KiB", "seed": random.randrange(2**31)},
        "star": {**LINKS, "leaves": 1, "spines": 0, "hosts_per_leaf": random.randint(4, 8)},
        "tree": {**LINKS, "leaves": random.randint(3, 4), "spines": 2, "hosts_per_leaf": 2},
        "lossy": f"h{random.randint(1, 4)}",
    }


def _add(trial, cases, fabric, *lossy):
    faults = [f"loss:{link}:3%" for link in lossy]
    run = trial.run(p4=trial.answer, topo=cases[fabric], fault=faults, **cases["job"])
    return run, f"all {run.summary['sums']['checked']:,} values are right"


def adds_up(trial, cases):
    run, right = _add(trial, cases, "star")
    ratio = run.iteration_s / run.summary["predicted_iteration_s"]
    return ratio <= MOST_RATIO, f"{right}, in {ratio:.2f} times the predicted time (at most {MOST_RATIO})"


def under_loss(trial, cases):
    run, right = _add(trial, cases, "star", cases["lossy"])
    return run.complete, f"{right}, with {run.summary['drops']['fault']:,} packets lost"


def on_a_tree(trial, cases):
    run, right = _add(trial, cases, "tree", cases["lossy"], "leaf3-spine1")
    return run.complete, f"{right}, through leaves and spines, with loss"


GOALS = [adds_up, under_loss, on_a_tree]


if __name__ == "__main__":
    main(__file__)

"""Runs the job with hosts.txt under drawn seeds, which pick the flows' paths."""

from pathlib import Path

from testbed.marking.practice import main

ANSWER = "hosts.txt"
FABRIC = Path(__file__).with_name("fabric.yaml")
# The layout is given, or the job would shrink to fit a short list of hosts.
JOB = {"model": "llama70b", "tp": 8, "pp": 2, "dp": 4, "scale": 10_000, "channels": 2}


def draw(bench, random):
    best_s = bench.run(topo="leafspine", **JOB).plan["predicted"]["ideal_iteration_s"]
    return best_s, random.sample(range(1, 2**31), 2)


def _runs(trial, seeds):
    return [trial.run(topo=FABRIC, placement=trial.answer, seed=seed, **JOB) for seed in seeds]


def stays_in_leaves(trial, cases):
    run = _runs(trial, cases[1])[0]
    matrix, leaf = run.plan["traffic_matrix"], {h: run.topology.uplink(h).peer for h in run.topology.host}
    crossing_gb = sum(matrix[a][b] for a in matrix for b in matrix[a] if leaf[a] != leaf[b]) / 1e9
    return crossing_gb <= 20, f"{crossing_gb:,.1f} GB an iteration cross a spine, where at most 20 pass"


def fast(trial, cases):
    best_s, seeds = cases
    taken_s = max(run.iteration_s for run in _runs(trial, seeds))
    return (
        taken_s <= 1.05 * best_s,
        f"an iteration takes {taken_s:.2f} s, where at most {1.05 * best_s:.2f} pass",
    )


GOALS = [stays_in_leaves, fast]


if __name__ == "__main__":
    main(__file__)

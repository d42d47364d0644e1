"""Tries the formulas of answers.yaml on jobs drawn at random, against the traffic that those really plan."""

from testbed.marking import formulas
from testbed.marking.practice import main

ANSWER = "answers.yaml"
MODELS = {"llama8b": (8.030e9, 4096), "llama2-7b": (6.738e9, 4096), "qwen3-32b": (32.76e9, 5120)}


def draw(bench, random):
    """For each job, the values of the names and the true answers."""
    cases = []
    for pp, dp, per_leaf in (2, random.choice((6, 9)), 3), (2, 4, random.choice((1, 2))), (4, 4, 2):
        model = random.choice(sorted(MODELS))
        batch, sequence = dp * random.randint(12, 20), 1024 * random.randint(4, 8)
        fabric = {
            "generator": "leafspine",
            "leaves": pp * dp // per_leaf,
            "spines": 2,
            "hosts_per_leaf": per_leaf,
        }
        job = {"model": model, "tp": 8, "pp": pp, "dp": dp, "global_batch": batch, "seq_len": sequence}
        run = bench.run(topo=fabric, scale=50_000, zero=1, **job)
        hosts = list(run.topology.host)
        sent = [[run.plan["traffic_matrix"].get(a, {}).get(b, 0) for b in hosts] for a in hosts]
        parameters, hidden = MODELS[model]
        names = {"parameters": parameters, "hidden": hidden, "batch": batch, "sequence": sequence}
        cases.append(({**names, "pp": pp, "dp": dp, "per_leaf": per_leaf}, sent))
    return cases


def _judge(trial, cases, key, truths, tolerance):
    """`truths` gives a job's right values, by the server `s` that they are for."""
    formula = formulas.read(trial.answer, key)
    for names, sent in cases:
        for server, truth in truths(names, sent).items():
            given = names if server is None else {**names, "s": server}
            if not abs((value := formula(given)) - truth) <= tolerance * truth:
                shown = ", ".join(f"{name} = {each:g}" for name, each in given.items())
                return False, f"it gives {value:g}, which is wrong, for {shown}"
    return True, f"right for {len(cases)} jobs"


def _peers(row):
    """The most first: gradients outweigh activations in these jobs."""
    return sorted(range(len(row)), key=lambda peer: -row[peer])


def gradient_peer(trial, cases):
    def truths(names, sent):
        return {s: _peers(row)[0] for s, row in enumerate(sent)}

    return _judge(trial, cases, "gradient_peer", truths, 0)


def pipeline_peer(trial, cases):
    def truths(names, sent):
        return {
            s: max(_peers(row)[1:3], key=lambda p: (row[p] > 0, p))
            for s, row in enumerate(sent[: -names["dp"]])
        }

    return _judge(trial, cases, "pipeline_peer", truths, 0)


def gradient_bytes(trial, cases):
    def truths(names, sent):
        return {None: sum(map(max, sent)) / len(sent)}

    return _judge(trial, cases, "gradient_bytes", truths, 0.01)


def pipeline_bytes(trial, cases):
    def truths(names, sent):
        return {None: sent[0][_peers(sent[0])[1]]}

    return _judge(trial, cases, "pipeline_bytes", truths, 0.01)


def bytes_through_spines(trial, cases):
    def truths(names, sent):
        leaves = [s // names["per_leaf"] for s in range(len(sent))]
        pairs = ((a, b) for a in range(len(sent)) for b in range(len(sent)) if leaves[a] != leaves[b])
        return {None: sum(sent[a][b] for a, b in pairs)}

    return _judge(trial, cases, "bytes_through_spines", truths, 0.01)


GOALS = [gradient_peer, pipeline_peer, gradient_bytes, pipeline_bytes, bytes_through_spines]


if __name__ == "__main__":
    main(__file__)

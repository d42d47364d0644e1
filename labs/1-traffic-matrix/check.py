"""Compares answers.yaml with the traffic that the job really plans."""

import sys
from pathlib import Path

LAB = Path(__file__).resolve().parent
sys.path.insert(0, str(LAB.parent))
from marking import Goals, Runner, mark  # noqa: E402

from testbed.base import reading, units  # noqa: E402

QUESTIONS = (
    "gradient_peer",
    "pipeline_peer",
    "gradient_bytes",
    "bytes_through_spines",
    "pipeline_bytes_at_128",
)


def goals(folder: Path, run: Runner) -> Goals:
    answers = reading.read_yaml(folder / "answers.yaml").fields(QUESTIONS)
    job = run(topo="leafspine", model="llama70b", scale=50_000)
    larger = run(topo="leafspine", model="llama70b", scale=50_000, global_batch=128)
    matrix, leaf = job.plan["traffic_matrix"], {h: job.topology.uplink(h).peer for h in job.topology.host}
    pipeline_peer, gradient_peer = sorted(
        (peer for peer in matrix["h3"] if matrix["h3"][peer]), key=matrix["h3"].get
    )
    for question, host in ("gradient_peer", gradient_peer), ("pipeline_peer", pipeline_peer):
        yield answers.get(question, str.lower, None) == host, question
    sizes = {
        "gradient_bytes": matrix["h3"][gradient_peer],
        "bytes_through_spines": sum(matrix[a][b] for a in matrix for b in matrix[a] if leaf[a] != leaf[b]),
        "pipeline_bytes_at_128": larger.plan["traffic_matrix"]["h3"][pipeline_peer],
    }
    for question, size_bytes in sizes.items():
        yield (
            abs(answers.get(question, units.parse_size, 0) / size_bytes - 1) <= 0.03,
            f"{question}, within 3%",
        )


if __name__ == "__main__":
    mark(goals, LAB)

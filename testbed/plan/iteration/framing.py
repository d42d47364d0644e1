"""What surrounds the training graph in an iteration: its start, its end, and the storage traffic."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from testbed.job import When
from testbed.plan.iteration.graph import Exchange, Graph, Node
from testbed.plan.iteration.stages import SILENCE, Team
from testbed.plan.iteration.storage import SNAPSHOT_BPS, Transfer
from testbed.plan.options import StorageOptions

SAVED = "checkpoint saved"

_Tails = dict[int, tuple[int, ...]]  # for each unit, the nodes that end something


def frame(training: Graph, storage: Mapping[str, Transfer], options: StorageOptions) -> Graph:
    """The graph of an iteration that can be repeated. Storage belongs to the first job."""
    return _Frame(training, storage, options).build()


class _Frame:
    def __init__(self, training: Graph, storage: Mapping[str, Transfer], options: StorageOptions) -> None:
        self._training, self._storage, self._options = training, storage, options
        self._everyone: _Tails = dict.fromkeys(range(len(training.units)), ())
        self._storing = [index for index, unit in enumerate(training.units) if unit.tenant == 0]
        self._nodes: list[Node] = []

    def build(self) -> Graph:
        turn = self._gaps("iteration starts", "start", self._everyone)
        ready = self._restore(turn) if "restore" in self._storage else {}
        before: list[_Tails] = []  # what the next iteration waits for, beside the end of this one
        prefetch = "data" in self._storage and self._options.prefetch
        if "data" in self._storage:
            ready = _both(
                ready, self._transfer("data", "load batch", turn, "start" if prefetch else "always")
            )
        begin = self._gaps("training starts", "start", _both(turn, ready)) if ready else turn
        if prefetch:
            before.append(self._transfer("data", "prefetch batch", begin, "not_last", background=True))
        end = self._gaps("iteration ends", "end", self._add_training(begin))
        if "checkpoint" in self._storage:
            before.append(self._checkpoint({unit: end[unit] for unit in self._storing}))
        for unit, earlier in _both(end, *before).items():
            self._nodes[turn[unit][0]].after_previous = {unit: earlier}
        return Graph(self._training.units, tuple(self._nodes))

    def _add(self, node: Node) -> tuple[int]:
        self._nodes.append(node)
        return (len(self._nodes) - 1,)

    def _gaps(self, name: str, phase: str, after: _Tails, background: bool = False) -> _Tails:
        return {
            unit: self._add(Node(name, phase, {unit: earlier}, background=background))
            for unit, earlier in after.items()
        }

    def _add_training(self, begin: _Tails) -> _Tails:
        """Adds the training nodes, and gives each unit's that nothing else of that unit follows."""
        offset = len(self._nodes)
        last = {unit: dict.fromkeys(start) for unit, start in begin.items()}
        for index, node in enumerate(self._training.nodes, offset):
            after = {
                unit: tuple(offset + e for e in edges) or begin[unit] for unit, edges in node.after.items()
            }
            self._nodes.append(node.following(after))
            for unit in node.units:
                for earlier in after.get(unit, ()):
                    last[unit].pop(earlier, None)
                last[unit][index] = None
        return {unit: tuple(nodes) for unit, nodes in last.items()}

    def _transfer(
        self, category: str, name: str, after: _Tails, when: When, background: bool = False
    ) -> _Tails:
        return {
            unit: self._add(
                Node(name, category, {unit: after[unit]}, exchange=exchange, when=when, background=background)
            )
            for unit, exchange in self._storage[category].exchanges.items()
        }

    def _together(
        self, name: str, exchange: Exchange, after: _Tails, when: When, background: bool = False
    ) -> _Tails:
        edges = {unit: after[unit] for unit in self._storing}
        node = Node(name, exchange.category, edges, exchange=exchange, when=when, background=background)
        return dict.fromkeys(edges, self._add(node))

    def _restore(self, turn: _Tails) -> _Tails:
        read = self._transfer("restore", "read checkpoint", turn, "restore")
        relay = self._storage["restore"].relay
        return self._together("scatter state", relay, _both(turn, read), "restore") if relay else read

    def _checkpoint(self, end: _Tails) -> _Tails:
        """Adds a checkpoint, and gives the nodes that training waits for."""
        transfer, background = self._storage["checkpoint"], self._options.mode == "async"
        held = self._together("gather state", transfer.relay, end, "checkpoint") if transfer.relay else end
        if background:
            held = {
                unit: self._snapshot(unit, earlier, transfer.rank_bytes) for unit, earlier in held.items()
            }
        written = self._transfer("checkpoint", "write checkpoint", held, "checkpoint", background)
        barrier = Exchange("checkpoint", "barrier", Team((tuple(range(len(transfer.rank_bytes))),)), SILENCE)
        saved = self._together(SAVED, barrier, _both(held, written), "checkpoint", background)
        if not background:
            return saved
        # A snapshot waits for the last one to be written. These gaps carry that across iterations.
        for unit, idle in self._gaps(
            "no checkpoint pending", "end", _both(end, saved), background=True
        ).items():
            self._nodes[idle[0]].after_previous = self._nodes[held[unit][0]].after_previous = {unit: idle}
        return held

    def _snapshot(self, unit: int, earlier: tuple[int, ...], rank_bytes: Sequence[int]) -> tuple[int, ...]:
        copy_s = 8 * max(rank_bytes[rank] for rank in self._training.units[unit].ranks) / SNAPSHOT_BPS
        return self._add(
            Node("snapshot", "checkpoint", {unit: earlier}, {"checkpoint": copy_s}, when="checkpoint")
        )


def _both(*tails: _Tails) -> _Tails:
    joined: _Tails = {}
    for some in tails:
        for unit, nodes in some.items():
            joined[unit] = joined.get(unit, ()) + nodes
    return joined

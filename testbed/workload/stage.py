"""One pipeline stage's program: its passes in order, with pipeline and data parallel traffic around them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from testbed.workload import residency, schedule, zero
from testbed.workload.blocks import Block, Blocks, Exchange, Step, fold
from testbed.workload.kernels import Kernels
from testbed.workload.operations import Collective, Compute, Operation, Receive, Send
from testbed.workload.training import Held, Training

After = tuple[int, ...]


class Stage:
    """Writes the program that every rank of one stage runs."""

    def __init__(self, training: Training, blocks: Blocks, stage: int) -> None:
        self._training = training
        self._layout = layout = training.layout
        self._stage = stage
        self._chunks = [blocks.of_part(chunk * layout.pp + stage) for chunk in range(layout.chunks)]
        self._whole = training.held_by(stage) if training.zero in (1, 2) else Held()  # gathered once a step
        for turn, chunk in enumerate(self._chunks if training.zero == 3 else ()):
            self._chunks[turn], persistent = residency.with_fetches(training, turn * layout.pp + stage, chunk)
            self._whole += persistent
        self._operations: list[Operation] = []
        self._ready: After = ()  # what the GPU's next step waits for
        self._data_stream: After = ()  # the latest data parallel collective: they run one at a time
        self._unreduced = Held()  # gradients that wait for their bucket to fill
        self._paired = False  # whether this pass and its partner hide each other's all-to-alls
        self._expert_stream: After = ()  # the latest of those all-to-alls

    def steps(self) -> int:
        """About how many operations the program has when nothing is folded."""
        once = sum(len(block.forward) + len(block.backward) for chunk in self._chunks for block in chunk)
        return once * self._training.micro_batches

    def compute_s(self) -> float:
        """The compute of one micro-batch, forward and backward."""
        blocks = [block for chunk in self._chunks for block in chunk]
        steps = [step for block in blocks for step in (*block.forward, *block.backward)]
        return sum(step.beside_s if isinstance(step, Exchange) else step for step in steps)

    def program(self, folded: bool) -> tuple[Operation, ...]:
        """Call once. If `folded`, each pass is one block, but for those that release gradient buckets."""
        training, layout = self._training, self._layout
        short = [[fold(chunk)] for chunk in self._chunks] if folded else self._chunks
        order = list(
            schedule.passes(self._stage, layout.pp, layout.chunks, training.micro_batches, training.gpipe)
        )
        paired = schedule.paired(order) if training.ep_overlap else set()
        for index, one in enumerate(order):
            self._paired = index in paired
            last = one.micro_batch == training.micro_batches - 1
            exact = last and (not one.forward or training.zero == 3)
            self._receive(one)
            self._pass(one, (self._chunks if exact else short)[one.chunk], last)
            if not one.forward:
                self._wait(self._expert_stream)
                self._expert_stream = ()
            self._send(one)
        self._finish()
        return tuple(self._operations)

    def _add(self, operation: Operation) -> After:
        self._operations.append(operation)
        return (len(self._operations) - 1,)

    def _neighbour(self, one: schedule.Pass, direction: int) -> tuple[int, int] | None:
        """The stage that holds the part before or after this pass's, and the tag of that boundary."""
        part = one.chunk * self._layout.pp + self._stage
        other = part + direction
        if not 0 <= other < len(self._training.parts):
            return None
        return other % self._layout.pp, 2 * min(part, other) + (not one.forward)

    def _receive(self, one: schedule.Pass) -> None:
        if not (neighbour := self._neighbour(one, -1 if one.forward else 1)):
            return
        name, phase = _message_name(one), _phase(one)
        self._ready += self._add(
            Receive(
                name=name,
                phase=phase,
                group="pp",
                peer=neighbour[0],
                tag=neighbour[1],
                size_bytes=self._training.message_bytes,
            )
        )
        if self._training.scatter_gather:
            self._run(name, phase, [Exchange("all_gather", "tp", "tp", self._training.activation_bytes)])

    def _send(self, one: schedule.Pass) -> None:
        if not (neighbour := self._neighbour(one, 1 if one.forward else -1)):
            return
        self._add(
            Send(
                name=_message_name(one),
                phase=_phase(one),
                after=self._ready,
                group="pp",
                peer=neighbour[0],
                tag=neighbour[1],
                axis="pp",
                size_bytes=self._training.message_bytes,
            )
        )

    def _pass(self, one: schedule.Pass, chunk: Sequence[Block], last: bool) -> None:
        training, phase, rules = self._training, _phase(one), self._training.framework.residency
        blocks = chunk if one.forward else chunk[::-1]
        # Gradients accumulate in place until the last micro-batch, unless ZeRO leaves no place for them.
        reduces = not one.forward and (training.zero >= 2 or (last and training.overlap))
        prefetches = training.overlap and (not rules or rules.prefetch_size > 0)
        # A folded block hides its own gather, as each of its layers hides the next one's.
        hidden = prefetches and len(chunk) < len(self._chunks[one.chunk])
        fetched: After = ()
        for index, block in enumerate(blocks):
            if training.zero == 3:
                if index == 0 or not prefetches:
                    fetched = self._fetch(block, one)
                if not hidden:
                    self._wait(fetched)
                if prefetches and index + 1 < len(blocks):
                    fetched = self._fetch(blocks[index + 1], one)
            name, steps = f"{block.name}, micro-batch {one.micro_batch}", _steps(block, one)
            if self._paired:
                self._run_overlapped(name, phase, steps, folded=chunk is not self._chunks[one.chunk])
            else:
                self._run(name, phase, steps)
            if hidden:
                self._wait(fetched)
            if reduces:
                self._unreduced += block.held
                self._reduce(flush=(training.zero == 3 and not rules) or index + 1 == len(blocks))

    def _wait(self, others: After) -> None:
        self._ready = tuple(sorted({*self._ready, *others}))

    def _run(self, name: str, phase: str, steps: Sequence[Step]) -> None:
        for step in steps:
            after = self._ready
            if not isinstance(step, Exchange):
                self._ready = self._add(Compute(name=name, phase=phase, after=after, duration_s=step))
                continue
            self._ready = self._collective(name, phase, after, step)
            if step.beside_s:
                self._ready += self._add(
                    Compute(name=name, phase=phase, after=after, duration_s=step.beside_s)
                )

    def _run_overlapped(self, name: str, phase: str, steps: Sequence[Step], folded: bool) -> None:
        """The GPU works on while the all-to-alls take turns, and gives them some of its processors."""
        slower = 1 / (1 - self._training.gpu.dispatch_share)
        if folded:  # the summed compute comes first, and the all-to-alls are spread over it
            steps = sorted(steps, key=lambda step: not (isinstance(step, Exchange) and step.axis == "ep"))
        for step in steps:
            if not isinstance(step, Exchange):
                self._run(name, phase, [step * slower])
            elif step.axis == "ep":
                after = tuple(sorted({*self._ready, *self._expert_stream}))
                self._expert_stream = self._collective(name, phase, after, step)
            else:
                self._run(name, phase, [replace(step, beside_s=step.beside_s * slower)])

    def _collective(self, name: str, phase: str, after: After, exchange: Exchange) -> After:
        return self._add(
            Collective(
                name=name,
                phase=phase,
                after=after,
                kind=exchange.kind,
                group=exchange.group,
                axis=exchange.axis,
                size_bytes=exchange.size_bytes,
                shares=exchange.shares,
                returning=exchange.returning,
                calls=exchange.calls,
                routing=exchange.routing,
            )
        )

    def _among_replicas(self, name: str, phase: str, exchanges: Iterable[Exchange]) -> After:
        """Data parallel collectives, behind the earlier ones."""
        for exchange in exchanges:
            after = tuple(sorted({*self._ready, *self._data_stream}))
            self._data_stream = self._collective(name, phase, after, exchange)
        return self._data_stream

    def _fetch(self, block: Block, one: schedule.Pass) -> After:
        first = one.forward and one.micro_batch == 0
        exchanges = list(zero.fetch(self._training, block.fetched[not one.forward], first))
        return self._among_replicas(f"weights of {block.name}", _phase(one), exchanges) if exchanges else ()

    def _reduce(self, flush: bool) -> None:
        training, waiting = self._training, self._unreduced
        if flush or waiting.total * training.gradient_bytes >= training.bucket_bytes:
            done = self._among_replicas("gradients", "gradients", zero.reduce(training, waiting))
            self._unreduced = Held()
            if not training.overlap:
                self._wait(done)

    def _finish(self) -> None:
        """Complete the gradients, step the optimiser, and share the new weights."""
        training, layout = self._training, self._layout
        held = training.held_by(self._stage)
        if training.zero < 2 and not training.overlap:
            self._unreduced = held
            self._reduce(flush=True)
        self._wait(self._among_replicas("gradients", "gradients", zero.across_shards(training, held)))
        copies = training.shards if training.zero >= 2 else 1
        if training.sequence_parallel:
            # Each rank saw its own tokens, so the weights that all of them hold have partial gradients.
            whole_bytes = training.weights_of(self._stage).whole * training.gradient_bytes // copies
            self._run("norm gradients", "gradients", [Exchange("all_reduce", "tp", "tp", whole_bytes)])
        if training.copies_table and self._stage in (0, layout.pp - 1):
            table_bytes = training.held_table.dense * training.gradient_bytes // copies
            self._run(
                "tied embeddings", "gradients", [Exchange("all_reduce", "embedding", "pp", table_bytes)]
            )
        self._wait(self._among_replicas("Muon", "parameters", zero.for_muon(training, self._stage)))
        self._run("optimizer", "optimizer", [Kernels(training).optimizer_s(training.kept(held, 1))])
        self._among_replicas("new weights", "parameters", zero.new_weights(training, self._whole))


def _phase(one: schedule.Pass) -> str:
    return "forward" if one.forward else "backward"


def _steps(block: Block, one: schedule.Pass) -> tuple[Step, ...]:
    return block.forward if one.forward else block.backward


def _message_name(one: schedule.Pass) -> str:
    return f"{'activations' if one.forward else 'activation gradients'}, micro-batch {one.micro_batch}"

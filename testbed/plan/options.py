"""The settings of placement, collectives and storage."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from testbed.base.errors import InputError, quote
from testbed.base.options import option
from testbed.base.units import auto_or, choice, integer, parse_block_size, parse_bool, parse_size

ALGORITHMS = ("auto", "ring", "tree", "halving-doubling", "direct", "hierarchical", "in-network")


def _values(text: str) -> int:
    if (count := integer(64, 1024)(text)) % 64:
        raise InputError(f"{quote(text)} is not a whole number of blocks. Use a multiple of 64, up to 1,024.")
    return count


def _size(most: str) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not 0 < parse_size(text) <= parse_size(most):
            raise InputError(f"{quote(text)} is out of range. Use a size from 1B to {most}.")
        return parse_size(text)

    return parse


@dataclass(frozen=True)
class PlanOptions:
    """Where the ranks go, and how their collectives become messages."""

    placement: str = option(
        "packed", str, "packed, scattered (whole servers, across leaves), or a file", path=True
    )
    algorithm: str = option("auto", choice(*ALGORITHMS), f"of the collectives: {', '.join(ALGORITHMS)}")
    channels: int | None = option(
        None, auto_or(integer(1, 64)), "flows from one host to another (auto: two a GPU pair, up to 4)"
    )
    values: int | None = option(
        None, _values, "in a packet of in-network aggregation (what fits --mtu)", metavar="N"
    )
    slots: int | None = option(
        None,
        auto_or(integer(1, 2**16)),
        "in each tree's pool (auto: two bandwidth-delay products)",
        metavar="N",
    )
    job: tuple[str, ...] = option(
        (), str, "a file of settings for another job on the fabric", metavar="FILE", repeat=True, path=True
    )


@dataclass(frozen=True)
class StorageOptions:
    """Checkpoints, restores and data loading."""

    checkpoint: str | None = option(None, choice("none", "sync", "async"), "write checkpoints: sync or async")
    checkpoint_every: int | None = option(None, integer(), "iterations between checkpoints (default: 1)")
    checkpoint_layout: str = option(
        "sharded", choice("sharded", "gathered"), "sharded: each rank writes its part; gathered: rank 0 all"
    )
    checkpoint_size: int | None = option(
        None, _size("1PiB"), "of one checkpoint (default: 14 bytes a parameter)", metavar="SIZE"
    )
    restore: bool = option(False, parse_bool, "read a checkpoint before the first iteration")
    data_loading: bool = option(False, parse_bool, "read each batch from storage")
    sample_size: int | None = option(
        None, _size("64GiB"), "of one stored sample (default: 4 bytes a token)", metavar="SIZE"
    )
    prefetch: bool = option(True, parse_bool, "read each batch during the iteration before it")
    request_size: int = option(2**20, _size("1GiB"), "of one storage request (default: 1MiB)", metavar="SIZE")
    io_depth: int = option(16, integer(1, 65536), "storage requests that a rank keeps in flight")
    block_size: int | None = option(
        None, parse_block_size, "512B or 4KiB, in place of the storage nodes' own", metavar="SIZE"
    )

    @property
    def mode(self) -> str:
        """`none`, `sync` or `async`. An interval alone asks for synchronous checkpoints."""
        return self.checkpoint or ("sync" if self.checkpoint_every else "none")

    @property
    def enabled(self) -> bool:
        """Whether anything is read or written."""
        return self.mode != "none" or self.restore or self.data_loading

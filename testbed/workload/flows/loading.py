"""Whether `--model` names flows, and then those flows as a workload that has no ranks."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from testbed.base import locations, reading
from testbed.workload.flows import lists, poisson
from testbed.workload.offer import Ends
from testbed.workload.operations import Workload
from testbed.workload.options import INCAST_SETTINGS, POISSON_SETTINGS, WorkloadOptions

NAME = "flows"
_MAX_BYTES, _HEAD_BYTES = 2**30, 2**16  # the first is that of a trace, which the file may turn out to be

Maker = Callable[[Ends, np.random.Generator], Workload]


def maker(options: WorkloadOptions) -> Maker | None:
    """What makes the flows that `options` name, once their hosts are known; None for any other workload."""
    path = Path(os.path.expanduser(options.model))
    is_file = os.path.isfile(path)
    form = is_file and lists.format_of(reading.decode(reading.read_bytes(path, _MAX_BYTES)[:_HEAD_BYTES]))

    def make(ends: Ends, random: np.random.Generator) -> Workload:
        offer = lists.read(path, form, ends) if form else poisson.draw(options, ends, random)
        used = () if form else (*POISSON_SETTINGS, *(INCAST_SETTINGS if options.incast else ()))
        name = path.name if form else NAME
        notes = *offer.notes, *options.unused(name, ("dp", *used))
        return Workload(name, (), (), {}, notes=notes, summary=offer.summary, offer=offer)

    return make if form or (not is_file and locations.plain(options.model) == NAME) else None

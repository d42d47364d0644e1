"""From `--model` and its flags to a `Workload`, whichever kind of thing it names."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from testbed.base import locations
from testbed.workload import micro, model_file
from testbed.workload.gpus import GPUS
from testbed.workload.operations import Cluster, Compute, Workload
from testbed.workload.options import INCAST_SETTINGS, POISSON_SETTINGS, WorkloadOptions

if TYPE_CHECKING:
    from testbed.workload.training import Request

_NAMES = (*micro.NAMES, "flows")


def load(
    options: WorkloadOptions, cluster: Cluster | None = None, seed: int = 0, fold: bool = False
) -> Workload:
    """The workload for a cluster, or for one of its own size.

    With `fold`, each pass's layers are summed: the bytes are the same, and it is quicker to predict.
    """
    name = locations.plain(options.model)
    if name in micro.NAMES and not os.path.isfile(options.model):
        workload = _noting_unused(micro.build(name, options, cluster, seed), options, ("size", "dp"))
    else:
        workload = _from_file(options, cluster, seed, fold)
    workload = replace(workload, gpu=GPUS[options.gpu])
    return workload if options.compute else _without_compute(workload)


def _from_file(options: WorkloadOptions, cluster: Cluster | None, seed: int, fold: bool) -> Workload:
    from testbed.workload import derive, fitting, traces  # 0.05 s, which a micro-workload is spared

    if trace := traces.read(model_file.find(options.model, _NAMES), options, cluster):
        return _noting_unused(trace, options, ("dp", "ep", "rank_order"))
    request = request_for(options)
    workload = derive.workload(request, fitting.choose(request, cluster), cluster, seed, fold)
    return _noting_unused(
        workload, options, vars(options).keys() - {"size", *POISSON_SETTINGS, *INCAST_SETTINGS}
    )


def request_for(options: WorkloadOptions) -> Request:
    """Read the model and the DeepSpeed configuration that `options` name."""
    from testbed.workload import deepspeed, training  # 0.02 s

    model, notes = model_file.read(model_file.find(options.model, _NAMES))
    if options.mtp_layers is not None:
        model = replace(model, mtp_layers=options.mtp_layers)
    request = training.Request(model, options, notes=notes)
    return deepspeed.apply(request) if options.deepspeed else request


def _noting_unused(workload: Workload, options: WorkloadOptions, used: Collection[str]) -> Workload:
    return replace(workload, notes=(*workload.notes, *options.unused(workload.name, used)))


def _without_compute(workload: Workload) -> Workload:
    programs = tuple(
        tuple(replace(step, duration_s=0.0) if isinstance(step, Compute) else step for step in program)
        for program in workload.programs
    )
    return replace(workload, programs=programs)

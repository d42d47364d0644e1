"""Warnings about settings that do nothing. Not errors: a sweep may keep one while it varies another."""

from __future__ import annotations

from collections.abc import Iterator

from testbed.base.notes import Note, warning
from testbed.experiment.settings import Settings, flag
from testbed.job import Job


def in_run(settings: Settings, job: Job) -> Iterator[Note]:
    """The settings that this run does not use."""
    run, kinds = settings.run, {fault.kind for fault in settings.faults.fault}
    repairs = bool(kinds & {"down", "flap"})
    yield from _unless(
        run.clock == "wall" and run.scale is None, "the wall clock with --scale auto", settings, "budget"
    )
    yield from _unless(not run.pcap or run.threads == 1, "a run without --pcap", settings, "threads")
    yield from _unless(repairs, "a down or flap fault", settings, "repair")
    yield from _unless(
        repairs and settings.faults.repair, "a down or flap fault that is repaired", settings, "detect_delay"
    )
    yield from _unless(run.on_servers, "the wall clock", settings, "servers")
    yield from _unless(bool(run.servers), "--servers", settings, "launcher", "write_switches")
    for_switches = "p4", "entries", "controller", "ecn_min", "ecn_max", "ecn_probability", "flowlet_gap"
    yield from _unless(not run.on_servers or run.write_switches, "--write-switches", settings, *for_switches)
    yield from _unless(
        settings.plan.algorithm == "in-network", "--algorithm in-network", settings, "values", "slots"
    )
    yield from _in_storage(settings)
    if "slow" in kinds and all(step.duration_s <= step.fixed_s for step in job.steps):
        yield warning("a slow fault has no effect here. It needs a workload that computes.")
    uet = settings.transport.transport == "uet"
    for name, _ in settings.transport.cc_param:
        if name in ("path_count", "freeze") and not uet:
            yield warning(f"--cc-param {name} has no effect here. It needs --transport uet.")


def in_plan(settings: Settings) -> Iterator[Note]:
    """The settings that a user may wrongly expect to see in a prediction."""
    if settings.faults.fault:
        yield warning("the prediction leaves out --fault. To see what it costs, use testbed run.")
    yield from _in_storage(settings)


def _in_storage(settings: Settings) -> Iterator[Note]:
    storage = settings.storage
    writes = storage.mode != "none"
    yield from _unless(writes, "--checkpoint sync or async", settings, "checkpoint_every")
    yield from _unless(
        writes or storage.restore,
        "--checkpoint or --restore",
        settings,
        "checkpoint_layout",
        "checkpoint_size",
    )
    yield from _unless(storage.data_loading, "--data-loading", settings, "sample_size", "prefetch")
    yield from _unless(
        storage.enabled,
        "--checkpoint, --restore or --data-loading",
        settings,
        "request_size",
        "io_depth",
        "block_size",
    )


def _unless(used: bool, need: str, settings: Settings, *names: str) -> Iterator[Note]:
    for name in names:
        if name in settings.given and not used:
            yield warning(f"{flag(name)} has no effect here. It needs {need}.")

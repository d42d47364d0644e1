"""Workloads that other tools recorded or generated: Chakra execution traces and AICB workloads."""

from __future__ import annotations

from pathlib import Path

from testbed.base import reading
from testbed.workload.operations import Cluster, Workload
from testbed.workload.options import WorkloadOptions
from testbed.workload.traces import aicb_csv, aicb_text, chakra, chakra_files, chakra_json


def read(path: Path, options: WorkloadOptions, cluster: Cluster | None) -> Workload | None:
    """The trace at `path`, known by its content; or None if that is not a trace."""
    if path.is_dir():
        return chakra.read(path, options, cluster)
    head = reading.read_bytes(path, chakra_files.MAX_TRACE_BYTES)[: chakra_files.HEAD_BYTES]
    text = reading.decode(head)
    if (
        chakra_json.recognises(text, str(path))
        or path.suffix.lower() == ".et"
        or chakra_files.is_binary(text)
    ):
        return chakra.read(path, options, cluster)
    if aicb_text.recognises(text):
        return aicb_text.read(path, options, cluster)
    if aicb_csv.recognises(text) or path.suffix.lower() == ".csv":
        return aicb_csv.read(path, options, cluster)
    return None

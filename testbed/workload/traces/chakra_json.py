"""Chakra's traces in JSON, and the JSON of PyTorch that has yet to become one."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from testbed.base.errors import InputError
from testbed.workload.traces.chakra_format import Node, Value

_STRUCTURE = ("Id", "Name", "NodeType", "data_deps", "runtime")
_FROM_PYTORCH = {
    "a PyTorch profiler's trace": r'"(traceEvents|schemaVersion|deviceProperties)"\s*:',
    "a PyTorch execution trace in JSON": r'"schema"\s*:\s*"\d',
}


def recognises(head: str, place: str) -> bool:
    """Whether a file that begins so is such a trace. PyTorch's own files are refused."""
    if not head.lstrip().startswith("{"):
        return False
    for what, pattern in _FROM_PYTORCH.items():
        if re.search(pattern, head):
            raise InputError(
                f"is {what}, not yet a Chakra trace. Record both the profiler's trace and an "
                "ExecutionTraceObserver's, join them with chakra_trace_link, and give the .et files that "
                "`chakra_converter PyTorch` makes of the result.",
                place,
            )
    return '"workload_graph"' in head


def nodes(data: bytes, place: str) -> list[Node]:
    """A file's nodes. Chakra's feeder reads no control dependencies from JSON."""
    try:
        return [_node(each) for each in json.loads(data)["workload_graph"]]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"a node lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
        raise InputError(f"{problem}. It is cut short, or is not a Chakra trace.", place) from None


def _node(given: Mapping[str, Any]) -> Node:
    numbers = given["Id"], given["NodeType"], given.get("runtime", 0), *given.get("data_deps", ())
    if not all(isinstance(number, int) and 0 <= number < 2**64 for number in numbers):
        raise ValueError("a node's Id, NodeType, runtime and data_deps must be whole numbers")
    attributes: dict[str, Value] = {
        key: value
        for key, value in given.items()
        if key not in _STRUCTURE and isinstance(value, int | float | str)
    }
    return Node(numbers[0], str(given.get("Name", "")), numbers[1], numbers[3:], (), numbers[2], attributes)


def process_groups(node: Node) -> list[tuple[str, list[int], int]]:
    """The name, ranks and size of each group that PyTorch's metadata node lists. No ranks means all."""
    try:
        listed = json.loads(node.inputs[2:-2])  # the JSON is the only string of a Python list
        groups = [(str(each["pg_name"]), list(each["ranks"]), each.get("group_size", 0)) for each in listed]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []  # as in ASTRA-sim: there are other kinds of metadata
    return [each for each in groups if all(isinstance(n, int) and n >= 0 for n in (*each[1], each[2]))]

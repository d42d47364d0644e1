"""Says so when a file that was refused is of another kind than its flag takes."""

from __future__ import annotations

import os
import re
from pathlib import Path

from testbed.base import reading
from testbed.base.errors import InputError

EXPERIMENT = "experiment"


def _key(*names: str) -> str:
    return rf'^[ \t{{]*"?(?:{"|".join(names)})"?[ \t]*:'


# What a file is, the settings that take it, how to give it, and its mark. The first match counts.
_KINDS = (
    ("a P4 program", ("p4",), "--p4 FILE", r'^#include *<.*p4>|"header_types"\s*:'),
    ("a P4Info", (), "--p4 and the compiled JSON beside it", r"^pkg_info\s*\{"),
    ("a congestion control", ("cc",), "--cc FILE", r"^class .*CongestionControl|^struct algorithm "),
    ("a controller", ("controller",), "--controller FILE", r"^def setup\("),
    ("table entries", ("entries",), "--entries FILE", r'"table_entries"\s*:|^table_(?:add|set_default) '),
    ("a DeepSpeed configuration", ("deepspeed",), "--deepspeed FILE", r'"zero_optimization"\s*:'),
    ("a sweep", (), "testbed sweep FILE", _key("grid", "variants", "seeds")),
    ("a list of servers", ("servers",), "--servers FILE", r'(?:^|[{,])[ \t]*"?login"?[ \t]*:'),
    ("a topology", ("topo",), "--topo FILE", _key("links", "generator") + r"|\A\d+(?: \d+){4} \w+ *$"),
    ("a model", ("model",), "--model FILE", _key("hidden_size") + r'|"model_type"\s*:'),
    ("an AICB workload", ("model",), "--model FILE", r"^comm_type\b|model_parallel_NPU_group:"),
    ("an experiment", (EXPERIMENT, "job"), "testbed run FILE", _key("topo", "model")),
)


def check(file: str | Path, setting: str, error: InputError) -> None:
    """Raise a better error, if `error` is about this file and the file is not what `setting` takes."""
    path = Path(os.path.expanduser(file))
    try:
        text = reading.read_text(path) if path.name in error.place else ""
    except InputError:
        return
    for kind, settings, way, mark in _KINDS:
        if re.search(mark, text, re.MULTILINE):
            if setting not in settings:
                hint = f"{file} seems to be {kind}. Give it with: {way}"
                raise InputError(f"{error.message}\n{hint}", error.place) from None
            return

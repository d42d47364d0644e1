"""Show a workload's traffic and its predicted time on a fabric. Nothing is started.

Without --topo, the fabric is a non-blocking one of the GPU's usual servers.
"""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path

from testbed.base import inputs
from testbed.base.errors import InputError
from testbed.cli import arguments
from testbed.experiment import idle_settings
from testbed.experiment.prepare import fabric_to_plan, make_plan
from testbed.experiment.settings import Settings
from testbed.plan import document, search
from testbed.report import plan_text, write_plan


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's flags."""
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--search", action="store_true", help="rank the parallel layouts that fit")
    parser.add_argument("--report", metavar="FILE", help="also write the planned half of the report, as HTML")
    arguments.add_settings(parser)


def run(args: argparse.Namespace) -> int:
    """Plan, and print."""
    settings = arguments.settings_from(args)
    if args.search and args.report:
        raise InputError("--report shows one plan, and --search many. Use one of them.")
    if args.search:
        print(_search(settings, args.json))
        return 0
    with settings.explaining_errors():
        planned = make_plan(settings)
    described = document.describe(planned)
    described["notes"] = [*described["notes"], *map(str, idle_settings.in_plan(settings))]
    text = json.dumps(described) if args.json else plan_text.describe(described)
    if args.report:
        path = write_plan(described, planned.topology, Path(os.path.expanduser(args.report)))
        text += "" if args.json else f"\n\nWrote {path}"
    print(text)
    return 0


def _search(settings: Settings, as_json: bool) -> str:
    with inputs.recording(settings.record()):
        candidates = search.search(
            settings.workload, fabric_to_plan(settings), settings.plan, settings.run.seed
        )
    if not as_json:
        return search.table(candidates)
    return json.dumps({"format": document.FORMAT, "layouts": [layout.to_json() for layout in candidates]})

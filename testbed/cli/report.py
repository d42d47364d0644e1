"""Rebuild report.html from a run folder, and print the run's summary."""

from __future__ import annotations

import argparse
from pathlib import Path

from testbed import report
from testbed.analysis import summary
from testbed.runfolder.run import Run


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    parser.add_argument("folder", type=Path, help="the --out of a run")


def run(args: argparse.Namespace) -> int:
    """Write the report."""
    summary.resume(args.folder)
    report.write(args.folder)
    print(report.terminal(Run(args.folder)))
    return 0

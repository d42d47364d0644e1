"""Compare runs with the first. Runs that differ only in their seed count as repeats of one configuration."""

from __future__ import annotations

import argparse
from pathlib import Path

from testbed.base.errors import InputError
from testbed.report import comparison
from testbed.report.groups import groups_in
from testbed.report.render import document


def configure(parser: argparse.ArgumentParser) -> None:
    """Add this command's arguments."""
    parser.add_argument(
        "folders", nargs="+", type=Path, metavar="RUN", help="a run folder, or a folder of them"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="the page (default: compare.html beside the first)"
    )


def run(args: argparse.Namespace) -> int:
    """Print the table, and write the page."""
    folders = [folder.expanduser() for folder in args.folders]
    groups = groups_in(folders)
    if sum(len(group.runs) for group in groups) < 2:
        raise InputError("is one run. Name at least two, or a folder that holds several.", folders[0])
    path = document.page_path(args.out or folders[0].absolute().parent, "compare.html")
    document.write(comparison.page(groups, "Comparison"), path)
    print(f"{comparison.text(groups)}\n\nPage: {path}")
    return 0

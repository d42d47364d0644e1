"""Start a P4 program of your own: a folder with a working template and its packet test."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path

from testbed.base import locations
from testbed.base.errors import InputError, quote


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("name", metavar="NAME", help="the folder to make, which also names the program")
    parser.add_argument(
        "--template",
        choices=("fabric", "aggregate"),
        default="fabric",
        help="a switch that routes and marks, or one that also adds up gradients (fabric)",
    )


def run(args: argparse.Namespace) -> int:
    """Write the template."""
    folder = Path(os.path.expanduser(args.name.removesuffix(".p4")))
    if folder.name in ("", ".."):
        raise InputError(f"{quote(args.name)} cannot name a program. Use a word, such as my_switch.")
    examples = locations.bundled("examples") / "template"
    template, job = (examples / "program.p4", examples / "program.stf"), "--model permutation"
    if args.template == "aggregate":
        template = locations.bundled("p4src") / "aggregate.p4", examples / "aggregate.stf"
        job = "--model allreduce --algorithm in-network"
    copies = {folder / f"{folder.name}{file.suffix}": file for file in template}
    if taken := next(filter(os.path.lexists, copies), None):
        raise InputError(f"{taken} exists already. Use another name.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for copy, file in copies.items():
            copy.write_bytes(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", folder) from None
    program, test = (shlex.quote(f"{folder / folder.name}{ending}") for ending in (".p4", ".stf"))
    print(f"Wrote {program} and its packet test. Next:\n")
    print(f"  testbed stf {program} {test}")
    print(f"  testbed run --p4 {program} {job} --clock virtual")
    return 0

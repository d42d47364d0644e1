"""Compile a P4 program for v1model into BMv2's JSON and P4Info. Exits 2 on an error in the program."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path

from testbed.base import locations, outputs
from testbed.base.errors import InputError, quote
from testbed.p4.frontend import compilers, pairs
from testbed.p4.frontend.output import NAMES
from testbed.p4.frontend.sources import read_sources


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument("program", metavar="PROGRAM.p4", help="a file, or a bundled name")
    parser.add_argument(
        "-o", "--out", metavar="DIR", help="where the two files go (default: beside the source)"
    )
    parser.add_argument(
        "-I", dest="folders", metavar="DIR", action="append", default=[], help="look here for includes"
    )
    parser.add_argument(
        "-D", dest="macros", metavar="NAME[=VALUE]", action="append", default=[], help="define a macro"
    )
    parser.add_argument("--compiler", default="auto", help=compilers.HELP)


def run(args: argparse.Namespace) -> int:
    """Write X.json and X.p4info.txtpb."""
    compiler = compilers.choose(compilers.from_flag(args.compiler))
    path = locations.find("P4 program", args.program, "p4src", ".p4")
    folders = tuple(Path(os.path.expanduser(folder)) for folder in args.folders)
    for folder in folders:
        if not os.path.isdir(folder):
            raise InputError(f"{quote(folder)} is not a folder.", "-I")
    for macro in args.macros:
        if not re.fullmatch(r"[A-Za-z_]\w*(\([\w, ]*\))?(=.*)?", macro, re.ASCII):
            raise InputError(f"{quote(macro)} is not NAME or NAME=VALUE.", "-D")
    is_named_by_path = os.path.isfile(os.path.expanduser(args.program))
    out = Path(os.path.expanduser(args.out)) if args.out else path.parent if is_named_by_path else Path()
    files = pairs.files_of(out / path.name)
    for file in filter(outputs.is_taken, () if pairs.key_of(files[0]) else files):
        raise outputs.refusal(file)
    sources = read_sources(path, folders, tuple(args.macros))
    output = compilers.compile_sources(sources, compiler)
    for note in output.notes:
        print(note, file=sys.stderr)
    pairs.write(files[0], pairs.WITH_FLAGS if folders or args.macros else sources.key, output)
    print(f"Compiled {args.program} with {NAMES[compiler]}: {files[0]} and {files[1]}")
    return 0

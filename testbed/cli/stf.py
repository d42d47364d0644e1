"""Run packet tests, written in p4c's STF language, on one P4 program. Exits 1 on a mismatch."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from testbed.base.errors import InputError
from testbed.base.options import parse_flag
from testbed.base.units import choice
from testbed.live.fabric import bmv2
from testbed.p4.finding import find_program
from testbed.p4.frontend import compilers
from testbed.stf import runner, script
from testbed.stf.judging import Result
from testbed.stf.session import Exchange


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments."""
    parser.add_argument(
        "program", metavar="PROGRAM", help="a .p4 file, a compiled .json file, or a bundled name"
    )
    parser.add_argument("tests", metavar="TEST.stf", nargs="+", type=Path, help="each gets a fresh switch")
    parser.add_argument(
        "--switch", default="auto", help="auto, bmv2 or embedded; auto takes BMv2 where it is installed"
    )
    parser.add_argument("--compiler", default="auto", help=compilers.HELP)
    parser.add_argument(
        "--trace",
        action="store_true",
        help="show each packet's parser states, table hits and actions (embedded switch)",
    )


def run(args: argparse.Namespace) -> int:
    """Run the tests."""
    switch = _switch(args.switch, args.trace)
    tests = [(path, script.read(path)) for path in args.tests]
    for path, lines in tests:
        if not lines:
            raise InputError("the test has no statements. Start with a packet line and an expect line.", path)
    compiled = find_program(args.program, compilers.from_flag(args.compiler))
    if not compiled.name.endswith(".json"):
        print(compiled.origin, file=sys.stderr)
    for note in compiled.notes:
        print(note, file=sys.stderr)
    passed = True
    for path, lines in tests:
        result = runner.run(compiled.json, lines, switch, trace=args.trace, source=compiled.name)
        for exchange in result.exchanges if args.trace else ():
            print(_traced(exchange))
        print(_summary(path, result, switch))
        passed &= result.passed
    return 0 if passed else 1


def _switch(asked: str, trace: bool) -> str:
    switch = parse_flag("--switch", asked, choice("auto", "bmv2", "embedded"))
    if switch == "auto":
        switch = "bmv2" if bmv2.installed() and not trace else "embedded"
    if switch == "bmv2" and trace:
        raise InputError("--trace needs the embedded switch. Leave out --switch bmv2.")
    if switch == "bmv2":
        bmv2.check()
    return switch


def _traced(exchange: Exchange) -> str:
    sent = [f"out of port {port}: {data.hex(' ', -2)}" for port, data in exchange.sent] or ["nothing is sent"]
    heading = f"{exchange.place}: {len(exchange.packet.frame)} bytes into port {exchange.packet.port}"
    return "\n  ".join([heading, *exchange.trace, *sent]) + "\n"


def _summary(path: Path, result: Result, switch: str) -> str:
    sent = sum(len(exchange.sent) for exchange in result.exchanges)
    where = "BMv2" if switch == "bmv2" else "the embedded switch"
    verdict = (
        f"{'PASS' if result.passed else 'FAIL'} {path} on {where}: {len(result.exchanges)} in, {sent} out"
    )
    return "\n".join(
        [*result.readings, *(f"warning: {text}" for text in result.warnings), *result.failures, verdict]
    )

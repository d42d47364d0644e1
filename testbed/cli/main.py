"""The `testbed` command: picks the subcommand, and turns errors into messages and exit codes."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from testbed.base import interrupts, terminal, units
from testbed.base.errors import Error, InputError, quote, suggest
from testbed.base.version import VERSION

COMMANDS = {
    "run": "run an experiment",
    "plan": "show the traffic and the predicted time; starts nothing",
    "shell": "bring up the fabric, and give the Mininet prompt",
    "new": "write a P4 program and a packet test to start from",
    "compile": "compile a P4 program into BMv2's JSON and P4Info",
    "stf": "run packet tests on a P4 program",
    "trace": "show one packet's way through the fabric",
    "report": "rebuild a run's report",
    "compare": "compare runs",
    "sweep": "run a grid of settings and seeds",
    "mark": "mark a class's answers to a lab",
    "export": "write a run, a plan or a fabric for other tools",
    "list": "show the bundled topologies, models and programs",
    "doctor": "say what is installed and what is missing",
}
INTERRUPTED = 128 + signal.SIGINT
_GC_THRESHOLDS = 20_000, 500  # most objects last, so Python's usual 700 and 10 cost a sixth of a run


class _Parser(argparse.ArgumentParser):
    def flags(self) -> list[str]:
        return [flag for flag in self._option_string_actions if flag.startswith("--")]

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        """Refuses what is left over. argparse calls this for a subcommand too, which has its own flags."""
        known, left = super().parse_known_args(args, namespace)
        if unknown := [word.partition("=")[0] for word in left if word.startswith("-")]:
            meant = re.sub(r"^--(\w)\w+(-model)?-parallel-size$", r"--\1p", unknown[0])  # Megatron-LM's
            self.error(f"unknown flag {quote(unknown[0])}.{suggest(meant, self.flags())}")
        if left:
            stray = quote(" ".join(left))
            self.error(f"{stray} follows no flag. Give it one, and put a value with spaces in quotes.")
        return known, left

    def error(self, message: str) -> NoReturn:
        ending = "" if message.endswith((".", "?")) else "."
        raise InputError(f"{message}{ending} See {self.prog} --help.")


def _usage() -> str:
    commands = terminal.columns((f"  {name}", summary) for name, summary in COMMANDS.items())
    return (
        "usage: testbed COMMAND [--help]\n\n"
        f"The network traffic of large-model training, on a fabric of P4 switches.\n\n{commands}\n\n"
        "Start with: testbed run --topo leafspine --model llama70b"
    )


def _plain_flag(word: str) -> str:
    """`--Seq_Len=8` as `--seq-len=8`, also where a word processor has made a dash of the hyphens."""
    name, equals, value = re.sub("^[\N{EN DASH}\N{EM DASH}]-?(?=[A-Za-z])", "--", word).partition("=")
    return name.lower().replace("_", "-") + equals + value if name.startswith("--") else word


def _plain_words(words: Sequence[str], parser: _Parser) -> list[str]:
    """As argparse needs them: `--overlap false` is `--no-overlap`, and `-1MB` is a value, not a flag."""
    plain: list[str] = []
    for word in map(_plain_flag, words):
        if (
            plain
            and re.fullmatch(r"--[\w-]+", plain[-1])
            and re.match(r"-[\d.]|(?i:true|false|yes|no|on|off)$", word)
        ):
            word = f"{plain.pop()}={word}"
        truth = re.fullmatch(r"--([\w-]+)=(true|false|yes|no|on|off|0|1)", word, re.IGNORECASE)
        if truth and f"--no-{truth[1]}" in parser.flags():
            word = f"--{'' if units.parse_bool(truth[2]) else 'no-'}{truth[1]}"
        plain.append(word)
    return plain


def _dispatch(words: Sequence[str], owns_process: bool) -> int:
    if len(words) == 2 and words[0].lower() == "help":
        words = [words[1], "--help"]
    name = words[0].lower() if words else "help"
    if name in ("help", "-h", "--help", "--version"):
        print(f"testbed {VERSION}" if name == "--version" else _usage())
        return 0
    if name not in COMMANDS:
        raise InputError(f"unknown command {quote(words[0])}.{suggest(name, COMMANDS)}")
    if name == "export":
        words = [word.lower() for word in words[:2]] + list(words[2:])  # its format's name
    command = importlib.import_module(f"testbed.cli.{name}")  # all of them take 0.6 s
    if owns_process:
        gc.freeze()  # so that the exit need not take the modules apart, which costs 0.1 s
    parser = _Parser(f"testbed {name}", description=command.__doc__, allow_abbrev=False)
    command.configure(parser)
    return int(command.run(parser.parse_args(_plain_words(words[1:], parser))))


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and give its exit code."""
    if argv is None:
        if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
            # Python could not name a file with other letters.
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], {**os.environ, "PYTHONUTF8": "1"})
        for ending in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(ending) is signal.SIG_DFL:  # nohup's choice stands
                signal.signal(ending, interrupts.interrupt)
        interrupts.repeat_lost()
        gc.set_threshold(*_GC_THRESHOLDS)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads spin for 0.1 s
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="replace")
    try:
        code = _dispatch(sys.argv[1:] if argv is None else argv, argv is None)
        sys.stdout.flush()
        return code
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except MemoryError:
        print("error: out of memory. Use a smaller job, or raise the limit.", file=sys.stderr)
        return 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"error: {place}{error.strerror or error}.", file=sys.stderr)
        return 1

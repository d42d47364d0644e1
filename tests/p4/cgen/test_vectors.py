"""The embedded switch against real BMv2: recorded, and live where BMv2 is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import conformance
from testbed.base import locations
from testbed.engine.core import build
from testbed.p4 import cgen
from testbed.p4.cgen.translate import translate
from testbed.p4.finding import find_program
from testbed.stf import runner, script
from tests.p4.cgen.vectors import FOLDER, PROGRAMS
from tests.sanitizers import sanitizer_environment

BUNDLED = locations.presets("p4src", ".p4")


@pytest.mark.parametrize("switch", ["embedded", "traced", pytest.param("bmv2", marks=pytest.mark.bmv2)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_switch_sends_and_counts_what_was_recorded_from_bmv2(name, switch):
    lines = script.read(FOLDER / f"{name}.stf")
    result = runner.run(
        PROGRAMS[name].read_bytes(),
        lines,
        "bmv2" if switch == "bmv2" else "embedded",
        trace=switch == "traced",
    )
    assert (result.failures, result.warnings) == ((), ())
    assert sum(len(exchange.sent) for exchange in result.exchanges) >= 30


@pytest.mark.bmv2
@pytest.mark.parametrize("name", BUNDLED)
def test_random_packets_fare_the_same_on_both_switches(name):
    assert conformance.check_random(find_program(name).json, 200) == (conformance.SAME, "")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_generated_c_has_no_warnings(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    command = [
        compiler,
        "-fsyntax-only",
        "-std=gnu11",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{build.SOURCES}",
        "-xc",
    ]
    texts = [translate(cgen.load(path), True).text for path in sorted(FOLDER.glob("*.json"))]
    for text in [*texts, '#include "switch/control.c"']:
        done = subprocess.run([*command, "-"], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.skipif("TESTBED_SANITIZE" in os.environ or not shutil.which("gcc"), reason="needs gcc, once")
def test_all_of_this_holds_under_the_sanitizers():
    here = Path(__file__).parent
    files = [str(here / f"test_{name}.py") for name in ("vectors", "expressions", "switch")]
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", "-m", "not bmv2", *files]
    command += ["-k", "not warnings and not embedded"]
    done = subprocess.run(command, env=sanitizer_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

"""The network core under the address and undefined-behaviour sanitizers, and under a second compiler."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.engine.core import build
from tests.sanitizers import sanitizer_environment

HERE = Path(__file__).parent


def test_the_core_passes_its_tests_under_the_sanitizers():
    names = "network", "transport", "flows", "congestion_control", "wall", "uet", "pools"
    files = [HERE / f"test_{name}.py" for name in names]
    options = "-q", "-x", "-p", "no:cacheprovider", "--capture=sys", "-k", "not wrap_round and not whole_run"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        env=sanitizer_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang_has_no_warnings():
    flags = "-std=gnu11", "-fsyntax-only", "-Wall", "-Wextra", "-Werror"
    subprocess.run(["clang", *flags, f"-I{build.SOURCES}", *build.SOURCES.rglob("*.c")], check=True)

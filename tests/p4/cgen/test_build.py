"""Building and caching shared libraries."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed.base import locations
from testbed.base.errors import InputError, RunError
from testbed.engine.core import build


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path))


def test_a_library_is_built_once_for_each_content():
    text = "int answer(void) { return 42; }"
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: build.library("test", text=text), range(4)))
    built_ns = path.stat().st_mtime_ns
    assert ctypes.CDLL(str(path)).answer() == 42
    assert build.library("test", text=text).stat().st_mtime_ns == built_ns
    assert build.library("test", text=text.replace("42", "43")) != path


def test_a_failed_build_shows_the_compilers_message_and_leaves_no_library(tmp_path):
    with pytest.raises(RunError, match="no_such_name"):
        build.library("test", text="int answer(void) { return no_such_name; }")
    assert not list(tmp_path.rglob("*.so"))


def test_a_missing_compiler_names_its_package(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    with pytest.raises(InputError, match="apt-get install gcc"):
        locations.c_compiler()


@pytest.mark.parametrize("value", ["dcqcn", "my_cc.py", "'"])
def test_a_congestion_control_in_cc_is_not_taken_for_a_compiler(monkeypatch, value):
    monkeypatch.setenv("CC", value)
    assert locations.c_compiler()[0] in ("gcc", "cc", "clang")

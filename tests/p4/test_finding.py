import contextlib
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from testbed.base import locations
from testbed.base.errors import InputError
from testbed.cli.main import main
from testbed.p4.finding import AS_BUNDLED, find_program
from testbed.p4.frontend.sources import read_sources
from tests.damage import damaged

BUNDLED = locations.bundled("p4src")
DATA = Path(__file__).parent / "data"

# Stands in for p4c: it logs its call, and answers with the pair of data/tutorial.p4.
FAKE_P4C = f"""
import pathlib, sys
from google.protobuf import text_format
from p4.config.v1 import p4info_pb2
source, data = pathlib.Path(sys.argv[-1]), pathlib.Path({str(DATA)!r})
with open(pathlib.Path(__file__).with_name("calls"), "a") as log:
    print(*sys.argv[1:], file=log)
if "oops" in source.read_text():
    sys.exit(f"{{source}}(3):syntax error, unexpected IDENTIFIER")
out = pathlib.Path(sys.argv[sys.argv.index("-o") + 1])
out.mkdir()
(out / "made.json").write_text((data / "tutorial.json").read_text())
info = text_format.Parse((data / "tutorial.p4info.txtpb").read_text(), p4info_pb2.P4Info())
pathlib.Path(sys.argv[sys.argv.index("--p4runtime-files") + 1]).write_bytes(info.SerializeToString())
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    (tmp_path / "p4c.py").write_text(FAKE_P4C)
    monkeypatch.setenv("P4C", f"{sys.executable} {tmp_path / 'p4c.py'}")
    monkeypatch.chdir(tmp_path)
    return lambda: (tmp_path / "calls").read_text().splitlines()


@pytest.fixture
def copy(tmp_path):
    shutil.copy(BUNDLED / "fabric.p4", tmp_path)
    assert main(["compile", str(tmp_path / "fabric.p4"), "--compiler", "embedded"]) == 0
    return tmp_path / "fabric.p4"


def test_the_keys_of_the_bundled_programs_are_known():
    assert {
        name: read_sources(path).key for name, path in locations.presets("p4src", ".p4").items()
    } == AS_BUNDLED


@pytest.mark.parametrize("name", ["fabric", "HPCC", "flowlet", "spray"])
def test_bundled_programs_do_not_wait_for_p4c(name, monkeypatch):
    monkeypatch.setenv("P4C", "false")
    found = pickle.loads(pickle.dumps(find_program(name)))
    assert (found.name, found.level, found.compiler, found.notes) == (name.lower(), 1, "embedded", ())
    assert found.has_port_counters and found.has_control_priority and found.is_default == (name == "fabric")


def test_an_edited_bundled_program_is_the_users_own(bundled_copy, calls):
    with (bundled_copy / "p4src" / "fabric.p4").open("a") as file:
        file.write("// changed\n")
    found = find_program("fabric")
    assert (found.compiler, found.is_default, len(calls())) == ("p4c", False, 1)


def test_windows_line_ends_change_nothing(copy):
    copy.write_bytes(b"\xef\xbb\xbf" + copy.read_bytes().replace(b"\n", b"\r\n"))
    assert find_program(str(copy)).json == find_program("fabric").json


def test_a_pair_that_is_older_than_its_source_says_so(copy):
    copy.write_text(copy.read_text() + "// changed\n")
    assert "was compiled before" in find_program(str(copy.with_suffix(".json"))).notes[0].text


def test_a_warning_is_given_each_time(copy):
    copy.write_text(copy.read_text().replace("UpdateChecksum()", "VerifyNothing()"))
    assert [len(find_program(str(copy)).notes) for _ in range(2)] == [1, 1]


def test_the_cache_follows_the_content_of_nested_includes(tmp_path, calls):
    (tmp_path / "lib").mkdir()
    (tmp_path / "main.p4").write_text('#include "lib/a.p4"\n/*\n#include UNUSED\n*/')
    (tmp_path / "lib/a.p4").write_text('  #  include "../b.p4"\n')
    for text, compiled in ("one", 1), ("one", 1), ("two", 2), ("one", 2):
        (tmp_path / "b.p4").write_text(f"// {text}")
        assert find_program("main.p4").level == 2
        assert len(calls()) == compiled


def test_the_compiler_sees_plain_relative_names_and_the_user_sees_their_own(tmp_path, calls):
    source = tmp_path / "my $(touch x) switch.p4"
    source.write_text("oops")
    with pytest.raises(InputError) as refusal:
        find_program(source.name)
    assert f"\n{source.name}(3):syntax error, unexpected IDENTIFIER" in str(refusal.value)
    assert "$" not in calls()[0] and " /" not in calls()[0]
    assert {path.name for path in tmp_path.iterdir()} == {"p4c.py", "calls", "cache", source.name}


def test_a_compiler_that_is_not_there_is_named(copy, monkeypatch):
    monkeypatch.chdir(copy.parent)
    monkeypatch.setenv("P4C", "no-such-p4c --flag")
    copy.write_text("// new")
    with pytest.raises(InputError, match='"no-such-p4c --flag" cannot be run'):
        find_program(str(copy))


@pytest.mark.parametrize("ending", [".p4info.txtpb", ".p4.p4info.txtpb", ".p4.p4info.txt"])
def test_a_compiled_program_is_read_with_its_p4info(tmp_path, ending):
    shutil.copy(DATA / "tutorial.json", tmp_path / "x.json")
    newer = (DATA / "tutorial.p4info.txtpb").read_text().replace("size:", "a_later_field { id: 1 } size:")
    (tmp_path / f"x{ending}").write_text(newer)
    found = find_program(str(tmp_path / "x.json"))
    assert (found.level, found.has_port_counters, found.has_control_priority) == (2, False, False)


def test_a_tutorials_unbuilt_json_means_its_source(copy):
    assert find_program(str(copy.parent / "build" / "fabric.json")).name == "fabric.p4"


@pytest.mark.parametrize(
    ("ending", "change", "message"),
    [
        (".json", lambda text: text[:5000], "is not valid JSON"),
        (".json", lambda text: "[1]", "is not a program that was compiled"),
        (".json", lambda text: (DATA / "tutorial.json").read_text(), "lacks the table testbed."),
        (".p4info.txtpb", lambda text: text[:300], "is not P4Info"),
        (".p4info.txtpb", lambda text: "", "is incomplete"),
        (".p4info.txtpb", lambda text: text.replace("v1model", "psa"), "architecture psa"),
        (".p4info.txtpb", lambda text: text.replace('"shift"', '"salt"'), "not that of this testbed's"),
    ],
)
def test_a_broken_pair_is_refused(copy, ending, change, message):
    file = copy.with_suffix(ending)
    file.write_text(change(file.read_text()))
    with pytest.raises(InputError, match=message):
        find_program(str(copy.with_suffix(".json")))


def test_a_json_without_p4info_names_the_flag(copy):
    copy.with_suffix(".p4info.txtpb").unlink()
    with pytest.raises(InputError, match="--p4runtime-files fabric.p4info.txtpb"):
        find_program(str(copy.with_suffix(".json")))


@pytest.mark.bmv2
def test_real_p4c_compiles_without_warnings_and_reports_errors_by_line(tmp_path):
    source = tmp_path / "a folder" / "ecn.p4"  # the name of one of our includes
    source.parent.mkdir()
    source.write_text((BUNDLED / "fabric.p4").read_text())
    found = find_program(str(source))
    assert (found.level, found.notes) == (1, ())
    source.write_text("#include <core.p4>\nconst bit<8> x = ;\n")
    with pytest.raises(InputError, match=r"a folder/ecn.p4\(2\):syntax error"):
        find_program(str(source))


def test_a_compiler_with_macros_of_its_own_is_always_asked(copy, calls, monkeypatch):
    monkeypatch.setenv("P4C", f"{os.environ['P4C']} -DLIMIT=3")
    assert [find_program(str(copy)).level for _ in range(2)] == [2, 2]
    assert len(calls()) == 2


@pytest.mark.parametrize("damage_json", [False, True])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_damaged_pair_is_read_or_refused(tmp_path, load, damage_json, data):
    for ending, damage in (".json", damage_json), (".p4info.txtpb", not damage_json):
        text = (DATA / f"tutorial{ending}").read_text()
        (tmp_path / f"x{ending}").write_text(data.draw(damaged(text)) if damage else text)
    with contextlib.suppress(InputError):
        assert load(str(tmp_path / "x.json")).distinct[0].level in (2, 3)

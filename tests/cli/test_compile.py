import json
from pathlib import Path

import pytest

import testbed
from testbed.cli.main import main
from testbed.p4.finding import find_program
from tests.p4.frontend.skeleton import program

COMPILERS = ["embedded", pytest.param("p4c", marks=pytest.mark.bmv2)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_it_takes_folders_and_macros_and_writes_a_pair_that_runs(compiler):
    Path("lib").mkdir()
    Path("lib/cells.p4").write_text("register<bit<8>>(CELLS) cells;")
    Path("my.p4").write_text(program("cells.write(0, 1); $top #include <cells.p4>"))
    assert main(["compile", "my.p4", "-o", "out/new", "-Ilib", "-D", "CELLS=7", "--compiler", compiler]) == 0
    found = find_program("out/new/my.json")
    assert (found.compiler, json.loads(found.json)["register_arrays"][0]["size"]) == (compiler, 7)


def test_it_writes_beside_the_source_and_replaces_its_own_files(capsys):
    Path("my.p4").write_text(program("$locals table t { actions = { } }"))
    assert main(["compile", "my.p4"]) == main(["compile", "my.p4"]) == 0
    assert sorted(path.name for path in Path().iterdir()) == ["my.json", "my.p4", "my.p4info.txtpb"]
    assert "warning: my.p4:11: the table t is never applied" in capsys.readouterr().err


def test_an_error_exits_with_2_and_writes_nothing(capsys):
    Path("my.p4").write_text(program("meta.y = 1;"))
    assert main(["compile", "my.p4"]) == 2
    assert capsys.readouterr().err.startswith("error: my.p4:12: ") and not Path("my.json").exists()
    assert main(["compile", "my.p4", "--compiler", "p4c"]) == 2
    assert "use --compiler embedded" in capsys.readouterr().err


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_run_says_which_compiler_it_used_and_a_repeat_keeps_it(compiler, capsys):
    small = "--model incast --size 64kB --clock virtual"
    assert main(f"run {small} --compiler {compiler} --out a".split()) == 0
    assert f"was compiled by {'p4c' if compiler == 'p4c' else 'the embedded'}" in capsys.readouterr().out
    assert testbed.load("a").summary["compiler"] == testbed.run("a", out="b").summary["compiler"] == compiler

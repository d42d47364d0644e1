import json

import pytest

from testbed import report
from testbed.cli.main import main
from testbed.experiment.prepare import read
from testbed.experiment.settings import Settings

LINE = "hosts: [h1, h2]\nswitches: {s1: {cpu_port: 9}, s2: {}}\nlinks: [h1 - s1, s1 - s2, s2 - h2]\n"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `testbed` on h1 - s1 - s2 - h2, and gives its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "write", lambda *given: None)
    (tmp_path / "line.yaml").write_text(LINE)

    def run(words):
        job = ["--topo", "line.yaml", "--model", "permutation", "--size", "64KiB", "--clock", "virtual"]
        name, *rest = words.split()
        ends = rest[:2] if name == "trace" else []
        code = main([name, *ends, *job, *rest[len(ends) :]])
        return code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def routes(tmp_path):
    """Gives a switch these lines of `table_add route` in place of its routes, for `--entries own`."""

    def write(switch, *lines):
        (tmp_path / "own").mkdir(exist_ok=True)
        text = "".join(f"table_add route {line}\n" for line in lines)
        (tmp_path / "own" / f"{switch}-commands.txt").write_text(text)

    return write


@pytest.fixture
def edited(tmp_path):
    """Writes edited.json: fabric.p4 with more primitives at the end of `to_host`, and these parts."""

    def write(*primitives, **parts):
        settings = Settings.of(model="permutation")
        fabric = read(settings, settings.record())[1].distinct[0]
        program = {**json.loads(fabric.json), **parts}
        for action in program["actions"]:
            if action["name"] == "testbed.to_host":
                action["primitives"] += [
                    {
                        "op": op,
                        "parameters": [{"type": kind, "value": value} for kind, value in parameters],
                        "source_info": {"filename": "edited.p4", "line": line, "source_fragment": op},
                    }
                    for line, (op, *parameters) in enumerate(primitives, 1)
                ]
        (tmp_path / "edited.json").write_text(json.dumps(program))
        (tmp_path / "edited.p4info.txtpb").write_text(fabric.p4info_text)

    return write

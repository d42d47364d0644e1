from testbed.cli.main import main
from testbed.p4.finding import find_program


def test_the_template_passes_its_packet_test_without_p4c(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["new", "my switch.p4"]) == 0
    assert find_program("my switch/my switch.p4").level == 1
    assert main(["stf", "my switch/my switch.p4", "my switch/my switch.stf", "--switch", "embedded"]) == 0


def test_it_never_overwrites(tmp_path, capsys):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/mine.p4").write_text("my work")
    assert main(["new", str(tmp_path / "mine")]) == 2
    assert "exists already" in capsys.readouterr().err
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["my work"]

import io
import re

import rich
from rich.console import Console

import testbed
from testbed.cli.main import main
from testbed.driver import watch

RUN = ["run", "--clock", "virtual", "--watch"]


def headings(capsys):
    return re.findall(r"^\d+% done, .* of real time(.*); busiest", capsys.readouterr().out, re.M)


def test_it_names_the_phases_that_the_hosts_were_in(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(watch, "_LINE_PERIOD_S", 0)
    assert main([*RUN, "--model", "gpt2", "--dp", "16", "--scale", "100", "--out", str(tmp_path)]) == 0
    named = re.findall(r"(?:, in| \+) (\w+)", "".join(headings(capsys)))
    assert list(dict.fromkeys(named)) == ["forward", "backward", "gradients", "optimizer", "parameters"]
    assert set(named) == set(testbed.load(tmp_path).table("timeline")["phase"])


def test_each_of_several_jobs_is_named_and_open_loop_flows_have_no_phase(tmp_path, capsys):
    (tmp_path / "b.yaml").write_text("model: alltoall\nsize: 1MB\ndp: 2\n")
    jobs = ["--model", "incast", "--size", "1MB", "--dp", "2", "--job", str(tmp_path / "b.yaml")]
    assert main([*RUN, *jobs, "--out", str(tmp_path / "jobs")]) == 0
    assert headings(capsys)[0] == ", in incast (job main), alltoall (job b)"
    assert main([*RUN, "--model", "flows", "--duration", "100us", "--out", str(tmp_path / "flows")]) == 0
    assert set(headings(capsys)) == {""}


def test_the_table_of_the_last_poll_stays_on_a_terminal(tmp_path, monkeypatch):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, color_system=None, width=100, _environ={})
    monkeypatch.setattr(rich, "get_console", lambda: console)
    assert main([*RUN, "--model", "incast", "--size", "1MB", "--out", str(tmp_path)]) == 0
    left = screen.getvalue().rpartition("\x1b[2K")[2]  # what no line was erased after
    marks = sum(map(int, re.findall(r" -> .* (\d+) +\d+ *$", left, re.M)))
    assert marks == testbed.load(tmp_path).summary["ecn_marks"] > 0
    assert left.startswith("100% done")


def test_a_queue_is_the_deepest_since_the_line_before(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(watch, "_LINE_PERIOD_S", 1000)
    assert main([*RUN, "--model", "incast", "--size", "1MiB", "--out", str(tmp_path)]) == 0
    *_, shown = re.findall(r"busiest: leaf1 -> h1 .*, queue (\d+) packets", capsys.readouterr().out)
    assert int(shown) == testbed.load(tmp_path).summary["queue_packets"]["max"]

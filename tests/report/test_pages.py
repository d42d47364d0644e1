import base64
import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from testbed import report
from testbed.cli.main import main
from testbed.report.charts import timeline, timing
from testbed.runfolder.records import FaultRecord, InBandRecord, UserSample
from tests.analysis import by_hand
from tests.report.browser import needs_chromium, open_page

NAME = '</script><img src=x onerror="console.log(1)"><a href="x">$\\b$</a>'


def extras(recorder):
    recorder.faults([FaultRecord(NAME, 10, 20, 2)])
    recorder.user(UserSample(10.0 * t, "leaf1", "register", NAME, NAME, "value", t * t) for t in range(8))
    recorder.user([UserSample(0, "leaf1", "digest", "=wide()", "", "address", 2**128 - 1)])
    recorder.in_band(InBandRecord(10.0 + t, 0, 1, 3, t, t * 1e-3) for t in range(20))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    activities = [replace(activity, name=NAME) for activity in by_hand.JOB.activities]
    job = replace(by_hand.JOB, activities=tuple(activities))
    recorded = by_hand.record(
        tmp_path_factory.mktemp("run"), job=job, name=NAME, extra=extras, telemetry=NAME
    )
    report.write(recorded.folder)
    return recorded


def figures_in(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text("utf-8"), re.S)[1])


def numbers(array):
    values = np.nan_to_num(np.frombuffer(base64.b64decode(array["bdata"]), "<" + array["dtype"]))
    return values.reshape([int(size) for size in array.get("shape", "-1").split(",")])


def rows(run, name):
    with (run.folder / name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_page_opens_with_the_link_the_phase_and_the_flows(run):
    page = (run.folder / "report.html").read_text("utf-8")
    assert (
        "leaf1 → spine1 held the job back longest: 4 s in all, mostly in the gradients phase, while it "
        "ran at 100% of its rate. 2 flows collided on it: h1→h3, h2→h4."
    ) in page
    assert "cosine similarity of 1.000" in page


def test_the_port_charts_add_up_to_the_counters_in_ports_csv(run):
    figures = figures_in(run.folder / "report.html")
    last = {f"{row['switch']} → {row['peer']}": row for row in rows(run, "ports.csv")}

    def by_port(name):
        trace = figures[name]["data"][0]
        return dict(zip(trace["y"], numbers(trace["z"]), strict=True))

    load = by_port("load")
    for name, row in last.items():
        emulated_bps = load[name].mean() / 100 * 400e9 / 10_000
        assert emulated_bps * float(row["time_s"]) / 8 == pytest.approx(int(row["tx_bytes"]))
    for figure, column in (("drops", "drops"), ("ecn-marks", "ecn_marks")):
        counted = {name: int(row[column]) for name, row in last.items() if row[column] != "0"}
        assert {name: values.sum() for name, values in by_port(figure).items()} == counted
    assert by_port("queues")["leaf1 → spine1"].tolist() == [0, 0, 50, 50, 50, 50, 0, 0] * 2
    assert numbers(figures["throughput"]["data"][0]["y"]).max() == 400


def test_the_measured_matrix_is_flows_csv_in_real_bytes(run):
    figures = figures_in(run.folder / "report.html")
    measured, planned = (
        numbers(figures[f"matrix-{side}"]["data"][0]["z"]) for side in ("measured", "planned")
    )
    expected = np.zeros((8, 8))
    for row in rows(run, "flows.csv"):
        expected[int(row["source"][1:]) - 1, int(row["destination"][1:]) - 1] = (
            int(row["delivered_bytes"]) / 2e6
        )
    assert measured.tolist() == planned.tolist() == expected.tolist()


def test_the_time_charts_show_the_times_of_the_csv_files(run):
    figures = figures_in(run.folder / "report.html")
    assert sum(numbers(bar["x"])[0] for bar in figures["iteration"]["data"]) == pytest.approx(run.iteration_s)
    durations = {float(row["duration_s"]) for row in rows(run, "collectives.csv")}
    assert set(numbers(figures["collectives"]["data"][0]["x"])) == durations
    sending = next(trace for trace in figures["timeline"]["data"] if trace["name"] == "data parallel")
    drawn = sorted(map(tuple, numbers(sending["x"]).reshape(-1, 6)[:, :2].tolist()))
    sent = [row for row in rows(run, "steps.csv") if row["flow"]]
    assert drawn == sorted((float(row["start_s"]), float(row["end_s"])) for row in sent)


def test_a_time_line_of_too_many_spans_is_binned_to_the_same_picture(run, monkeypatch):
    def stretches():
        spans = timeline.chart(run, timing.time_axis(run)).spans
        return sorted((span.low, span.kind, round(span.start, 1), round(span.end, 1)) for span in spans)

    exact = stretches()
    monkeypatch.setattr(timeline, "_exact_spans", lambda run, hosts: None)
    assert stretches() == exact


def test_every_axis_of_a_quantity_says_real_or_emulated_or_is_a_share(run):
    for name, figure in figures_in(run.folder / "report.html").items():
        titles = [figure["layout"][axis].get("title", {}).get("text") for axis in ("xaxis", "yaxis")]
        titles += [trace["colorbar"]["title"]["text"] for trace in figure["data"] if "colorbar" in trace]
        for title in filter(None, titles):
            assert re.search(r"real.*\(.+\)|real packets|emulated|%|host$|^iteration$", title), name


@needs_chromium
def test_chromium_draws_every_chart_offline_and_users_names_stay_text(run, tmp_path):
    page = run.folder / "report.html"
    dom, console = open_page(page, tmp_path)
    assert console == []
    count = len(figures_in(page))
    assert f'data-drawn="{count}"' in dom and count >= 20
    shown = re.sub(r'<script.*?</script>|="[^"]*"', "", dom, flags=re.S)
    assert "<img" not in shown and not re.search(r"<a [^>]*xlink", shown)
    assert ">fault &lt;/script&gt;&lt;img src=x onerror&gt;&lt;a href&gt;$\\b$&lt;/a&gt;</text>" in shown


def test_the_report_is_rebuilt_from_the_folder_alone(run, capsys):
    page = run.folder / "report.html"
    before = page.read_bytes()
    page.unlink()
    assert main(["report", str(run.folder)]) == 0
    assert page.read_bytes() == before
    text = capsys.readouterr().out
    assert "Iteration  4 s, mean of 2 (predicted 3.5 s, +14.3%)" in text
    assert "By phase   gradients 2 s, forward 1 s, optimizer 1 s" in text
    assert "Verdict    faithful, as a shrunk run: it holds for paths, load and overlap" in text


@pytest.mark.parametrize("scale", [by_hand.SCALE, by_hand.TRUE_SIZE])
def test_marks_and_drops_are_told_only_at_true_size(tmp_path, scale):
    done = by_hand.record(tmp_path, job=replace(by_hand.JOB, scale=scale))
    text, page = report.terminal(done), report.write(tmp_path).read_text("utf-8")
    told = "Drops      6 queue" in text, "ECN marks  40" in text, "<span>ECN marks" in page
    assert {*told, "Full queues dropped 6 packets, all of them at leaf1 → spine1." in page} == {
        not scale.shrunk
    }
    assert ("--scale 1 --clock virtual" in text) == scale.shrunk


def test_a_run_that_was_killed_at_its_start_gets_a_report(tmp_path, capsys):
    by_hand.begin(tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    assert "The run is incomplete." in (tmp_path / "report.html").read_text("utf-8")
    assert "none finished" in capsys.readouterr().out


def test_the_perfetto_trace_has_the_time_line_and_no_slices_that_overlap(run):
    assert main(["export", "perfetto", str(run.folder)]) == 0
    events = json.loads((run.folder / "trace.json").read_text())["traceEvents"]
    processes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    slices = sorted((e["pid"], e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
    first = sorted((ts, dur) for pid, _, ts, dur in slices if processes[pid] == "h1: rank 0")
    assert first == [(0, 1e6), (1e6, 2e6), (4e6, 1e6), (5e6, 2e6)]
    assert all(a[:2] != b[:2] or a[2] + a[3] <= b[2] for a, b in zip(slices, slices[1:], strict=False))
    assert max(event["args"].get("real Gbit/s", 0) for event in events if event["ph"] == "C") == 400


def test_figures_for_papers_are_the_reports_charts(run, tmp_path):
    assert main(["export", "figures", str(run.folder), "--format", "SVG", "--out", str(tmp_path)]) == 0
    assert {path.stem for path in tmp_path.glob("*.svg")} == set(figures_in(run.folder / "report.html"))
    assert "mathdefault" not in (tmp_path / "flows.svg").read_text("utf-8")
    assert "real time (s)" in (tmp_path / "timeline.svg").read_text("utf-8")

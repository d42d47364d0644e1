import base64
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest

import testbed
from testbed import report
from testbed.analysis import traffic
from testbed.report.blocks import Page, Section
from testbed.report.charts import playback
from testbed.report.render import document, player
from testbed.runfolder import files, tables
from testbed.runfolder.records import FaultRecord
from tests.analysis import by_hand
from tests.report.browser import needs_chromium, open_page

NAME = '</script><img src=x onerror="console.log(1)">'
FULL = "leaf1", "spine1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Its frames are half a second long. Its faults last from 1 to 2 s, from 6 s on, and for an instant."""
    faults = [
        FaultRecord(NAME, 10, 20, 2),
        FaultRecord("slow:H2:2@6s", 60, None, 0),
        FaultRecord("x", 32, 32, 1),
    ]
    forward, *others = by_hand.JOB.activities
    job = replace(by_hand.JOB, activities=(replace(forward, phase=NAME), *others))

    def extra(recorder):
        recorder.faults(faults)
        link = next(link for link in by_hand.FABRIC.links if {link.a, link.b} == set(FULL))
        setup = files.read_json(folder / files.SETUP) | {"fault_links": {NAME: [(link.a, link.a_port)]}}
        files.write_json(folder / files.SETUP, setup)

    folder = tmp_path_factory.mktemp("run")
    return by_hand.record(folder, job=job, extra=extra)


def packed(run):
    return player.pack(playback.of(run, traffic.of(run)))


def by_port(data, name):
    values = np.frombuffer(base64.b64decode(data[name]["bdata"]), "<" + data[name]["dtype"])
    ends = [
        (data["nodes"][a][0], data["nodes"][b][0]) for link in data["links"] for a, b in (link, link[::-1])
    ]
    return dict(zip(ends, values.reshape(len(data["frames"]), -1).T.tolist(), strict=True))


def test_the_frames_are_the_run_that_was_written_by_hand(run):
    data = packed(run)
    loads = by_port(data, "loads")
    assert loads[FULL] == [0, 0, 100, 100, 100, 100, 0, 0] * 2
    assert loads["h1", "leaf1"] == [0, 0, 50, 50, 50, 50, 0, 0] * 2
    assert not any(loads[FULL[::-1]])
    assert {port: own for port, own in by_port(data, "queues").items() if any(own)} == {
        FULL: [0, 0, 50, 50, 50, 50, 0, 0] * 2
    }
    assert by_port(data, "states")[FULL][:8] == [0, 0, 1, 3, 3, 3, 0, 0]
    assert [frame[0] for frame in data["frames"]] == ([NAME] * 2 + ["gradients"] * 4 + ["optimizer"] * 2) * 2
    assert [frame[1] for frame in data["frames"]] == ["iteration 1"] * 8 + ["iteration 2"] * 8
    assert data["frames"][-1][2:] == ["8.0 s", "40 marks, 6 queue drops in the shrunk run"]
    assert data["unit"] == "emulated packets"


def test_faults_are_in_their_frames_and_on_their_links_and_hosts(run):
    data = packed(run)
    names = [node[0] for node in data["nodes"]]
    assert [
        (
            label,
            first,
            after,
            [{names[end] for end in data["links"][n]} for n in links],
            [names[n] for n in hosts],
        )
        for label, first, after, links, hosts in data["faults"]
    ] == [(NAME, 2, 4, [set(FULL)], []), ("slow:H2:2", 12, 16, [], ["h2"]), ("x", 6, 7, [], [])]


def test_past_the_limits_it_keeps_the_links_that_matter_and_their_peaks(run, monkeypatch):
    monkeypatch.setattr(playback, "_MOST_LINKS", 2)
    monkeypatch.setattr(playback, "_MOST_CELLS", 24)
    data = packed(run)
    assert by_port(data, "loads")[FULL] == [33, 100, 0, 67, 67, 0]
    assert by_port(data, "queues")[FULL] == [50, 50, 0, 50, 50, 0]
    assert [set(ends) for ends in list(by_port(data, "loads"))[::2]] == [set(FULL), {"leaf2", "spine1"}]
    assert data["frames"][-1][3] == "40 marks, 6 queue drops in the shrunk run"
    assert "The leading 2 of 16 links" in playback.of(run, traffic.of(run)).caption


def agrees_with_links_csv(run):
    data, links = packed(run), tables.rows(run.table("links"))
    loads, queues, states = (by_port(data, name) for name in ("loads", "queues", "states"))
    for link in links:
        port = link["node"], link["peer"]
        assert np.mean(loads[port]) == pytest.approx(100 * link["mean_load"], abs=1)
        assert max(queues[port]) == np.nan_to_num(link["queue_max"])
        assert any(state & 1 for state in states[port]) == bool(link["ecn_marks"])
    marks, drops = (sum(link[key] for link in links) for key in ("ecn_marks", "drops"))
    assert data["frames"][-1][3] == f"{marks:,} marks, {drops:,} queue drops so far"
    return data


def test_a_folder_of_format_1_plays(tmp_path):
    folder = shutil.copytree(Path(by_hand.__file__).with_name("format1"), tmp_path / "run")
    page = report.write(folder).read_text("utf-8")
    assert json.loads(re.search('id="playback">(.*?)</script>', page)[1]) == packed(testbed.load(folder))
    assert len(packed(testbed.load(folder))["faults"]) == 1


def test_each_job_has_its_phase(tmp_path):
    (tmp_path / "b.yaml").write_text("model: alltoall\nsize: 1MB\ndp: 2\n")
    given = {"model": "incast", "size": "2MB", "dp": 4, "job": tmp_path / "b.yaml"}
    data = agrees_with_links_csv(testbed.run(**given, clock="virtual", out=tmp_path / "run"))
    assert data["peak"] > 50
    assert data["frames"][0][:2] == ["incast", "job main · job b: alltoall"]
    assert data["frames"][-1][:2] == ["incast", "job main"]


def test_open_loop_flows_play_without_a_phase(tmp_path):
    run = testbed.run(model="flows", duration="200us", clock="virtual", out=tmp_path / "run")
    assert {tuple(frame[:2]) for frame in agrees_with_links_csv(run)["frames"]} == {("flows", "")}


STEERING = """<script>
const press = (key, shiftKey) =>
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, shiftKey, bubbles: true}));
const count = (selector, test) => [...document.querySelectorAll(selector)].filter(test).length;
const seen = [];
const look = () => seen.push([
  ...["phase", "time", "deepest", "faults", "play"].map((id) => document.getElementById(id).textContent),
  count("#links circle", (disc) => disc.r.baseVal.value > 0),
  count(".halo", (halo) => halo.style.display !== "none"),
]);
look(); press("ArrowRight", true); press("ArrowLeft"); look();
Object.assign(document.getElementById("slider"), {value: 2}).dispatchEvent(new Event("input")); look();
press(" "); setTimeout(look, 2250);
setTimeout(() => { look(); document.body.dataset.seen = encodeURIComponent(JSON.stringify(seen)); }, 9000);
</script>"""


@needs_chromium
def test_the_keys_and_the_slider_play_it_in_chromium_and_names_stay_text(run, tmp_path):
    section = Section("Play", [playback.of(run, traffic.of(run))])
    page = document.write(Page(title="", subtitle="", sections=[section]), tmp_path / "page.html")
    without_charts = page.read_text("utf-8").partition('<script id="figures"')[0]  # which take seconds
    page.write_text(without_charts + STEERING, "utf-8")
    dom, console = open_page(page, tmp_path / "profile")
    assert console == []
    assert json.loads(unquote(re.search('data-seen="(.*?)"', dom)[1])) == [
        [NAME, "0.5 s", "No queue", "", "Play", 0, 0],
        [NAME, "5.0 s", "No queue", "", "Play", 0, 0],
        ["gradients", "1.5 s", "Deepest queue: leaf1 → spine1, 50 emulated packets", NAME, "Play", 1, 1],
        ["optimizer", "3.5 s", "No queue", "x", "Pause", 0, 0],
        ["optimizer", "8.0 s", "No queue", "slow:H2:2", "Play", 0, 0],
    ]

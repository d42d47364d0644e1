"""In-network aggregation in virtual time: its bound, recovery from loss, and the bugs that it explains."""

import json
import re
from pathlib import Path

import pytest

import testbed
from testbed.base import locations
from testbed.base.errors import InputError, RunError
from testbed.cli.main import main
from testbed.report import findings, text
from tests.experiment.test_transports import fabric

STAR = "generator: leafspine\nleaves: 1\nspines: 0\nhosts_per_leaf: 4\nrate: 100Gbit/s\ndelay: 1us"
TREE = "generator: leafspine\nleaves: 2\nspines: 2\nhosts_per_leaf: 2\nrate: 100Gbit/s\ndelay: 1us"
SIZE = 4 * 2**20
ALL_REDUCE = {"model": "allreduce", "size": f"{SIZE}B", "algorithm": "in-network"}
CHUNKS, FRAME_BYTES = SIZE // 4096, 14 + 20 + 8 + 16 + 4096
FRAME_S = 8 * FRAME_BYTES / 100e9
ROUND_TRIP_S = 2 * (1e-6 + FRAME_S)
LOW_HALVES = "0x" + "0000ffff" * 64
BUGS = {
    "no duplicate check": ("if (!is_repeat) {", "if (true) {"),
    "a slot reused too early": (" + (bit<32>)hdr.chunk.copy;", ";"),
    "a narrow adder": ("sum + hdr.blocks[n].values)", f"(sum + hdr.blocks[n].values) & {LOW_HALVES})"),
}


def planted(folder, bug):
    source, (right, wrong) = (locations.bundled("p4src") / "aggregate.p4").read_text(), BUGS[bug]
    assert source.count(right) == 1
    (folder / "bug.p4").write_text(source.replace(right, wrong))
    return folder / "bug.p4"


def sent_bytes(run, node):
    links = run.table("links")
    return links["tx_bytes"][links["node"] == node].tolist()


def test_on_one_switch_each_host_sends_its_buffer_once_at_the_links_rate(virtual, tmp_path):
    run = virtual(topo=fabric(tmp_path, STAR), **ALL_REDUCE)
    assert sent_bytes(run, "h1") * 4 == sent_bytes(run, "leaf1") == [CHUNKS * FRAME_BYTES] * 4
    assert 1 < run.iteration_s / (CHUNKS * FRAME_S) < 1.05
    assert run.iteration_s == pytest.approx(run.summary["predicted_iteration_s"], rel=0.02)
    assert run.summary["sums"] == {"checked": 4 * SIZE // 4, "wrong": 0}
    assert (run.verdict, sum(run.summary["drops"].values())) == ("faithful", 0)
    assert run.plan["traffic_matrix"]["h1"] == {"h1": SIZE}
    assert run.plan["predicted"]["ring_iteration_s"] > 1.5 * CHUNKS * FRAME_S
    assert re.search(r"Sums +4,194,304 values checked, none wrong\nPool .*\nRing ", text.terminal(run))


@pytest.mark.parametrize("slots", [1, 4])
def test_a_small_pool_sends_one_chunk_a_slot_in_each_round_trip(virtual, tmp_path, slots):
    run = virtual(topo=fabric(tmp_path, STAR), **ALL_REDUCE, slots=slots)
    assert run.iteration_s == pytest.approx(CHUNKS / slots * ROUND_TRIP_S, rel=0.02)
    assert run.summary["predicted_iteration_s"] == pytest.approx(run.iteration_s, rel=0.02)
    assert run.summary["pools"] == [
        {"tree": 1, "peak_slots": slots, "mean_slots": pytest.approx(slots, rel=0.02)}
    ]


def test_leaves_pass_one_sum_up_and_the_spines_share_the_buffer(virtual, tmp_path):
    run = virtual(topo=fabric(tmp_path, TREE), **ALL_REDUCE, values=256)
    whole = SIZE // 1024 * (58 + 1024)
    assert sent_bytes(run, "leaf1") == [whole, whole, whole // 2, whole // 2]


@pytest.mark.parametrize("link", ["h1-leaf1", "leaf2-spine1"])
def test_every_sum_is_right_with_loss_on_any_number_of_threads(virtual, tmp_path, link):
    job = {"topo": fabric(tmp_path, TREE), **ALL_REDUCE, "fault": f"loss:{link}:1%"}
    one, two = virtual(**job, threads=1), virtual(**job, threads=2)
    assert one.summary["drops"]["fault"] > 0 == one.summary["drops"]["program"]
    assert one.summary["sums"]["checked"] >= SIZE and one.summary["sums"]["wrong"] == 0
    assert one.verdict == "faithful"
    assert (one.iteration_s, one.summary["sums"]) == (two.iteration_s, two.summary["sums"])


@pytest.mark.parametrize(("model", "packets"), [("reducescatter", (3, 1)), ("allgather", (1, 3))])
def test_only_those_who_give_or_want_values_carry_them(virtual, tmp_path, model, packets):
    run = virtual(topo=fabric(tmp_path, STAR), **{**ALL_REDUCE, "model": model})
    up, down = (CHUNKS * 58 + quarters * SIZE // 4 for quarters in packets)
    assert (sent_bytes(run, "h1"), sent_bytes(run, "leaf1")) == ([up], [down] * 4)
    assert run.summary["sums"] == {"checked": packets[1] * SIZE // 4, "wrong": 0}


@pytest.mark.parametrize(
    ("bug", "explanation"),
    [
        (
            "no duplicate check",
            r"Value \d+ should be [\d,]+, and is [\d,]+\.\n.*must remember who has contributed",
        ),
        ("a slot reused too early", r"has no result\. h\d has it\..*reused too early"),
        ("a narrow adder", r"Value \d+ should be [\d,]+, and is [\d,]+\.\nOnly the low 16 bits"),
    ],
)
def test_a_planted_bug_is_caught_and_explained(virtual, tmp_path, bug, explanation):
    job = {"topo": fabric(tmp_path, STAR), **ALL_REDUCE, "p4": planted(tmp_path, bug)}
    with pytest.raises(RunError, match=explanation) as caught:
        virtual(**job, fault="loss:h1-leaf1:1%")
    assert re.search(r'chunk [\d,]+ of ".*" \(all_reduce\) of iteration 1, in slot \d+', str(caught.value))
    summary = json.loads(Path("runs/0/summary.json").read_text())
    assert not summary["complete"] and bool(summary["sums"]["wrong"]) == ("slot" not in bug)


def test_a_dead_link_is_blamed_and_not_the_program(virtual, tmp_path):
    with pytest.raises(RunError, match="Tree 1 is cut by down:leaf1-spine1@40%") as caught:
        virtual(topo=fabric(tmp_path, TREE), **ALL_REDUCE, fault="down:leaf1-spine1@40%")
    assert "reused" not in str(caught.value)


@pytest.mark.bmv2
def test_p4c_gives_the_same_run(virtual, tmp_path):
    job = {"topo": fabric(tmp_path, TREE), **ALL_REDUCE, "fault": "loss:leaf1-spine1:1%"}
    runs = [virtual(**job, compiler=compiler) for compiler in ("embedded", "p4c")]
    assert [run.summary["compiler"] for run in runs] == ["embedded", "p4c"]
    assert runs[0].iteration_s == runs[1].iteration_s and runs[0].summary["sums"] == runs[1].summary["sums"]


def test_training_shares_the_fabric_with_other_traffic_and_the_report_shows_the_pools(tmp_path):
    job = {"model": "gpt2", "pp": 2, "algorithm": "in-network", "iterations": 2, "scale": 500}
    run = testbed.run(**job, clock="virtual", out=tmp_path / "run")
    flows = run.table("flows")
    assert 0 < (flows["source"] == flows["destination"]).mean() < 1
    assert run.summary["bytes"]["planned"] == run.summary["bytes"]["delivered"]
    assert run.summary["sums"]["checked"] > 0 == run.summary["sums"]["wrong"]
    assert "Pools of in-network aggregation" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"p4": "fabric"}, "does not apply FindTree"),
        ({"slots": 4096}, "need 4,096 slots, and aggregate has 2,048"),
        ({"values": 100}, "multiple of 64"),
        ({"values": 512, "mtu": 1024}, "does not fit --mtu"),
        ({"fault": "fail:h1"}, "failed server"),
        ({"transport": "tcp", "clock": "wall"}, "roce or uet"),
    ],
)
def test_what_cannot_work_is_refused(virtual, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        virtual(topo=fabric(tmp_path, STAR), **ALL_REDUCE, **settings)


def test_real_servers_are_refused(virtual, tmp_path):
    (tmp_path / "servers.yaml").write_text(
        "format: 1\n" + "".join(f"h{n}: {{login: localhost, ip: 127.0.0.{n + 1}}}\n" for n in range(1, 5))
    )
    lab = {"servers": tmp_path / "servers.yaml", "launcher": "false", "clock": "wall"}
    with pytest.raises(InputError, match="does not run on real servers"):
        virtual(topo=fabric(tmp_path, STAR), **ALL_REDUCE, **lab)


def test_the_template_passes_its_packet_test(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["new", "adder", "--template", "aggregate"]) == 0
    assert main(["stf", "adder/adder.p4", "adder/adder.stf", "--switch", "embedded"]) == 0


def test_a_small_pool_is_named_as_the_limit_and_cannot_be_shrunk_away(virtual, tmp_path):
    job = {"topo": fabric(tmp_path, STAR), **ALL_REDUCE}
    assert "needs --slots 8." in next(findings.bottleneck(virtual(**job, slots=4)))
    assert "Their fullest link was" in next(findings.bottleneck(virtual(**job, slots=8)))
    with pytest.raises(InputError, match="has 4 slots and needs 8"):
        virtual(**job, slots=4, scale=20)


@pytest.mark.parametrize("field", ["slot", "copy"])
def test_a_result_that_is_not_in_its_chunks_slot_is_no_result(virtual, tmp_path, field):
    source, last = (locations.bundled("p4src") / "aggregate.p4").read_text(), "FinishChunk.apply(hdr);"
    (tmp_path / "bug.p4").write_text(source.replace(last, f"{last} hdr.chunk.{field} = 0;"))
    with pytest.raises(RunError, match="must keep its chunk's slot, copy"):
        virtual(topo=fabric(tmp_path, STAR), **ALL_REDUCE, p4=tmp_path / "bug.p4")

import json
from contextlib import suppress

import pytest
from hypothesis import given

from testbed import topology
from testbed.base.errors import InputError
from testbed.topology import fio
from testbed.topology.graph import Storage
from tests.damage import damaged


def job(group, direction, bytes_per_s, latency_ns, request_bytes=2**20, **options):
    idle = {"bw_bytes": 0, "bw": 0, "io_bytes": 0, "total_ios": 0, "lat_ns": {"mean": 0.0}}
    busy = {
        "bw_bytes": bytes_per_s,
        "io_bytes": 10 * request_bytes,
        "total_ios": 10,
        "lat_ns": {"mean": latency_ns},
    }
    return {
        "groupid": group,
        "error": 0,
        "job options": options,
        "read": idle,
        "write": idle,
        direction: busy,
    }


def report(*jobs):
    return json.dumps({"fio version": "fio-3.33", "global options": {"direct": "1"}, "jobs": jobs}, indent=2)


TYPICAL = report(
    job(0, "read", 3e9, 9e6, iodepth="16"),
    job(0, "read", 3e9, 9e6, iodepth="16"),
    job(1, "write", 2e9, 8e6, iodepth="8", numjobs="8"),
    job(2, "read", 6e6, 80_000.0, request_bytes=512),
)
EXPECTED = Storage(
    read_bps=48e9, write_bps=16e9, latency_s=pytest.approx(80e-6), queue_depth=64, block_bytes=512
)


def read(folder, text):
    (folder / "drive.json").write_text(text)
    return fio.read(folder / "drive.json")


@pytest.mark.parametrize(
    "text",
    [
        TYPICAL,
        f"note: both iodepth >= 1 and synchronous I/O\n{report(job(0, 'read', 1, 1))}\n{TYPICAL}\nRun status",
    ],
)
def test_a_node_has_the_best_of_what_was_measured(text, tmp_path):
    assert read(tmp_path, text) == (EXPECTED, [])


def test_fio_2_gives_kibibytes_and_microseconds(tmp_path):
    old = {"read": {"bw": 1000, "lat": {"mean": 250}}, "write": {"bw": 500, "lat": {"mean": 400}}}
    node, _ = read(tmp_path, report(old))
    assert (node.read_bps, node.write_bps, node.latency_s) == (8_192_000, 4_096_000, pytest.approx(250e-6))


def test_a_topology_takes_the_figures_and_is_told_what_is_missing(tmp_path):
    (tmp_path / "drive.json").write_text(report(job(0, "write", 2e9, 1e5)))
    text = "hosts: [h1]\nswitches: [s1]\nlinks: [h1 - s1]\nstorage:\n  disk: {switch: s1, fio: drive.json}\n"
    (tmp_path / "lab.yaml").write_text(text)
    fabric = topology.load(str(tmp_path / "lab.yaml"))
    assert fabric.host["disk"].storage.write_bps == 16e9
    assert "measures no reads" in str(fabric.notes[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TYPICAL[:300], "not valid JSON"),
        ("job: (g=0): rw=read", "not valid JSON"),
        ("{}", "--output-format=json"),
        (report(job(0, "read", 0, 0)), "no reads and no writes"),
        (report(job(0, "read", -5, 0)), r"jobs\[0\].read.bw_bytes: .* negative"),
        (report(job(0, "read", 1, 1) | {"error": 28}), "fio reported an error"),
    ],
)
def test_a_wrong_file_is_refused(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@given(text=damaged(TYPICAL))
def test_a_damaged_file_is_refused_or_gives_a_usable_node(text, tmp_path_factory):
    with suppress(InputError):
        node, _ = read(tmp_path_factory.getbasetemp(), text)
        assert min(node.read_bps, node.write_bps, node.latency_s, node.queue_depth) > 0

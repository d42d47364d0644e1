import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.plan.document import describe
from testbed.workload.options import WorkloadOptions

HPCC = """\
6 2 4
0 5
0 1 100Gbps 1000ns 0
0 2 100Gbps 0.001ms 0.000000
5 3 25Gb/s 0.000002 0
0 5 400Gbps 2us 0.01
"""
GPU_LINKS = "".join(f"{gpu} 4 100Gbps 0.001ms 0\n" for gpu in range(4))


def loaded(tmp_path, text):
    (tmp_path / "fabric.txt").write_text(text)
    return topology.load(str(tmp_path / "fabric.txt"))


@pytest.mark.parametrize("text", [HPCC, HPCC.replace("\n", " "), HPCC + "\nFirst line: the counts.\n"])
def test_hpccs_format_is_read_word_by_word_up_to_its_last_link(tmp_path, text):
    fabric = loaded(tmp_path, text)
    assert [(link.name, link.rate_bps, link.delay_s) for link in fabric.links] == [
        ("s0-h1", 100e9, 1e-6),
        ("s0-h2", 100e9, 1e-6),
        ("s5-h3", 25e9, 2e-6),
        ("s0-s5", 400e9, 2e-6),
    ]
    assert [(host.server, host.gpus) for host in fabric.hosts] == [("h1", 1), ("h2", 1), ("h3", 1)]
    assert (fabric.faults, tuple(map(str, fabric.notes))) == (
        ("loss:s0-s5:0.01",),
        ("Nodes without a link are left out: h4.",),
    )


def test_links_beyond_the_count_are_left_with_a_note(tmp_path):
    fabric = loaded(tmp_path, HPCC + "5 4 1Gbps 1us 0\n")
    assert len(fabric.links) == 4 and "fabric.txt:7: the header counts 4 links" in str(fabric.notes[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HPCC[:-10], "counts 4 links, but 3 follow. The file seems cut short"),
        ("6 2 4\n0", "ends among the ids"),
        (HPCC.replace("0 5\n", "0\n"), "fabric.txt:3: .* A link is"),
        ("2 0 1\n\n0 1 25Gbps 1us 0\n", "joins two hosts"),
        (
            "3 1 1 1 2 H100\n1 2\n0 1 1Gbps 1us 0\n1 2 1Gbps 1us 0",
            "fabric.txt:4: joins an NVSwitch to a switch",
        ),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, text)


def test_gpus_without_nvlink_talk_through_the_fabric_whatever_the_header_says(tmp_path):
    fabric = loaded(tmp_path, f"5 4 0 1 4 H100\n4\n{GPU_LINKS}")
    matrix = describe(planning.make(WorkloadOptions("allreduce", size=(4000,)), fabric))["traffic_matrix"]
    assert len({host.server for host in fabric.hosts}) == 4
    assert sum(sum(row.values()) for row in matrix.values()) == 2 * 3 * 4000


def test_a_server_is_the_gpus_that_nvswitches_join(tmp_path):
    nv_links = "".join(f"{gpu} {nv} 1000Gbps 25ns 0\n" for gpu in (0, 2) for nv in (5, 6))
    fabric = loaded(tmp_path, f"7 4 2 1 8 A100\n5 6 4\n{GPU_LINKS}{nv_links}")
    assert [host.server for host in fabric.hosts] == ["server1", "h2", "server1", "h4"]
    assert fabric.scale_up_bps == 2000e9


def test_one_server_needs_no_network(tmp_path):
    fabric = loaded(tmp_path, "3 2 1 0 2 H100\n2\n0 2 800Gbps 25ns 0\n1 2 800Gbps 25ns 0\n")
    assert [host.server for host in fabric.hosts] == ["server1"] * 2 and fabric.scale_up_bps == 800e9

from contextlib import suppress

import pytest
from hypothesis import given

from testbed import topology
from testbed.base.errors import InputError
from testbed.plan.place.placement import place
from testbed.workload.operations import Workload
from tests.damage import damaged

LEAFSPINE = topology.load("leafspine")


def hosts(ranks, rule, fabric=LEAFSPINE):
    return list(place(Workload("job", ((),), (0,) * ranks, {}), fabric, str(rule)))


def test_packed_fills_each_server_in_turn():
    assert hosts(20, "packed") == ["h1"] * 8 + ["h2"] * 8 + ["h3"] * 4


def test_scattered_deals_whole_servers_across_the_leaves():
    assert hosts(64, "Scattered")[::8] == ["h1", "h3", "h5", "h7", "h2", "h4", "h6", "h8"]
    assert hosts(64, "scattered", topology.load("oversubscribed"))[:16] == ["h1"] * 8 + ["h5"] * 8


@pytest.mark.parametrize(
    "text",
    [
        "h5\nh2\n",
        "\ufeffH5 slots=8  # the first\r\n\r\nh2 slots = 8\r\n",
        "h5:8, h2:8",
        "h5\n" * 8 + "h2\n" * 8,
        "- h5\n- h2\n",
        '["h5", "h2"]',
        "format: 1\nhosts: [h5, h2, h8]\n",
    ],
)
def test_a_file_lists_hosts_in_rank_order(text, tmp_path):
    (tmp_path / "my hosts").write_text(text)
    assert hosts(16, tmp_path / "my hosts") == ["h5"] * 8 + ["h2"] * 8


def test_one_host_for_every_rank_puts_a_rank_on_each(tmp_path):
    (tmp_path / "hosts").write_text("h1 h3 h5 h7")
    assert hosts(4, tmp_path / "hosts") == ["h1", "h3", "h5", "h7"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h1\nh22\n", r'hosts:2: "h22" is not a host with GPUs. Did you mean "h2"'),
        ("h1 slots=9\nh2\n", "hosts:1: puts 9 ranks on h1, which takes 8"),
        ("h1 slots=x", 'hosts:1: slots: "x" is not a whole number'),
        ("h1 = 3", "hosts:1: .* is not a host, such as"),
        ("h1\n", "places 8 ranks, and job has 16"),
        ("h1\nh1\n", "places 2 ranks, .* h1 is on 2 lines, so a line is one rank"),
        ("# nothing\n", "names no hosts"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(text, message, tmp_path):
    (tmp_path / "hosts").write_text(text)
    with pytest.raises(InputError, match=message):
        hosts(16, tmp_path / "hosts")


def test_a_misspelt_rule_and_too_many_ranks_are_refused():
    with pytest.raises(InputError, match='Did you mean "scattered"'):
        hosts(8, "scatered")
    with pytest.raises(InputError, match="needs 65 GPUs, and leafspine has 64"):
        hosts(65, "packed")


@given(text=damaged("h5 slots=8\nh2:4\nh3\n") | damaged("format: 1\nhosts:\n- h5\n- h2\n"))
def test_a_damaged_file_is_refused_or_places_every_rank(text, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "damaged-hosts"
    path.write_text(text)
    with suppress(InputError):
        assert len(hosts(16, path)) == 16

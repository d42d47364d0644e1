import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.base.notes import warning
from testbed.plan import planning
from testbed.workload.options import WorkloadOptions, parse_sizes
from tests.workload.helpers import LEAFSPINE, load

HOSTS = [f"h{number}" for number in range(1, 9)]


def matrix(model, seed=1, size=(8000,)):
    found = planning.make(
        WorkloadOptions(model, size=size), topology.load("leafspine"), seed=seed
    ).traffic_matrix()
    return {
        (source, to): size_bytes
        for source, row in found.items()
        for to, size_bytes in row.items()
        if size_bytes
    }


def test_allreduce_is_a_ring_of_hosts():
    assert matrix("All-Reduce") == dict.fromkeys(zip(HOSTS, HOSTS[1:] + HOSTS[:1], strict=True), 14_000)


def test_alltoall_spreads_each_buffer_over_all_hosts():
    assert matrix("alltoall") == {(a, b): 1000 for a in HOSTS for b in HOSTS if a != b}


def test_incast_sends_each_size_of_a_sweep_to_h1():
    assert matrix("incast", size=(1000, 2000)) == {(host, "h1"): 3000 for host in HOSTS[1:]}


def test_a_permutation_is_seeded_and_leaves_no_host_idle():
    pairs = matrix("permutation")
    assert sorted(a for a, _ in pairs) == sorted(b for _, b in pairs) == HOSTS
    assert pairs == matrix("permutation") != matrix("permutation", seed=2)


def test_a_sweep_doubles_up_to_its_last_size():
    assert parse_sizes("1KiB .. 5 KiB") == (1024, 2048, 4096)
    with pytest.raises(InputError, match="backwards"):
        parse_sizes("2MB..1MB")


def test_more_ranks_than_hosts_are_refused():
    with pytest.raises(InputError, match="dp=9 is more than the 8 hosts"):
        load("allreduce", LEAFSPINE, dp=9)


def test_flags_that_do_nothing_are_named():
    assert load("incast", tp=2).notes == (warning("incast does not use --tp."),)
    assert load("gpt2", dp=2, size=(1,)).notes == (warning("gpt2 does not use --size."),)

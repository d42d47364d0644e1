import gzip
import json
import shutil

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from testbed import topology
from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.plan.document import describe
from testbed.workload.operations import Cluster
from testbed.workload.options import WorkloadOptions
from testbed.workload.traces import chakra_export, chakra_format
from testbed.workload.traces.chakra_format import Node, NodeType
from tests.workload.helpers import LEAFSPINE, bytes_sent, collectives, load

ALL_REDUCE, ALL_GATHER, GATHER, BROADCAST = 0, 2, 3, 5
# Serialised by Google's protobuf library from Chakra's schema: the metadata, then
# id 7, name "sum", COMM_COLL_NODE, data_deps [300], duration 5, comm_type 0, comm_size 1048576, pg_name "2".
GOLDEN = bytes.fromhex(
    "070a05302e302e343e0807120373756d18072a02ac023805520d0a09636f6d6d5f74797065480052"
    "0f0a09636f6d6d5f73697a6548808040520d0a0770675f6e616d65ea010132"
)


def collective(number, comm_type, size_bytes, after=(), **more):
    attributes = {"comm_type": comm_type, "comm_size": size_bytes, **more}
    return Node(number, f"node {number}", NodeType.COLLECTIVE, after, attributes=attributes)


def encoded(nodes):
    return chakra_format.encode_metadata({}) + b"".join(map(chakra_format.encode_node, nodes))


def written(folder, ranks):
    folder.mkdir(exist_ok=True)
    for rank, nodes in enumerate(ranks):
        (folder / f"trace.{rank}.et").write_bytes(encoded(nodes))
    return folder


def test_the_wire_format_is_protobufs():
    attributes = {"comm_type": 0, "comm_size": 1048576, "pg_name": "2"}
    node = Node(7, "sum", NodeType.COLLECTIVE, (300,), (), 5, attributes)
    assert encoded([node]) == GOLDEN
    assert vars(chakra_format.decode_node(list(chakra_format.messages(GOLDEN))[1])) == vars(node)


def test_a_broadcast_is_replayed_and_unknown_operations_are_listed_with_their_bytes(tmp_path):
    nodes = [
        collective(0, BROADCAST, 1000),
        collective(1, GATHER, 30, (0,)),
        collective(2, 42, 500, (1,)),
        Node(3, "new", 99, (2,), attributes={"comm_size": 7}),
    ]
    made = describe(
        planning.make(WorkloadOptions(str(written(tmp_path, [nodes] * 4))), topology.load("leafspine"))
    )
    assert sum(made["bytes_sent"].values()) == 3 * 1000
    assert made["trace"]["unsupported"] == [
        {"operation": "gather", "count": 4, "bytes": 120},
        {"operation": "collective type 42", "count": 4, "bytes": 2000},
        {"operation": "node type 99", "count": 4, "bytes": 28},
    ]
    assert sum("unsupported" in note for note in made["notes"]) == 3


def test_a_process_group_is_the_ranks_that_use_it_and_an_all_gathers_size_is_its_input(tmp_path):
    job = load(
        written(tmp_path, [[collective(0, ALL_GATHER, 100, pg_name=str(1 + rank % 2))] for rank in range(6)])
    )
    assert job.groups["process group 2"] == ((1, 3, 5),)
    assert collectives(job) == {("all_gather", 300): 1}


def test_nodes_may_come_before_those_that_they_need(tmp_path):
    nodes = [collective(5, ALL_REDUCE, 8, (9,)), Node(9, "work", NodeType.COMPUTE, (), (404,), 250)]
    first, second = load(written(tmp_path, [nodes] * 2)).programs[0]
    assert (first.duration_s, second.after) == (pytest.approx(250e-6), (0,))


def test_a_trace_is_found_by_its_folder_its_prefix_any_of_its_files_or_an_archive(tmp_path):
    folder = written(tmp_path / "my trace", [[collective(0, ALL_REDUCE, 300)]] * 3)
    archives = [shutil.make_archive(tmp_path / "packed", kind, folder) for kind in ("gztar", "tar", "zip")]
    (folder / "trace.1.et").write_bytes(gzip.compress((folder / "trace.1.et").read_bytes()))
    for model in (folder, folder / "trace", folder / "trace.2.et", *archives):
        assert bytes_sent(load(model)) == {"dp": 1200}


def test_one_ranks_file_is_replayed_by_all(tmp_path):
    written(tmp_path, [[collective(0, ALL_REDUCE, 100)]])
    assert (load(tmp_path, LEAFSPINE).ranks, load(tmp_path, dp=3).ranks) == (8, 3)


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([[collective(0, 0, 8, (1,))]] * 2, "needs node 1, which is not there"),
        ([[collective(0, 0, 8, (1,)), collective(1, 0, 8, (0,))]] * 2, "in a circle"),
        ([[collective(0, 0, 8), collective(0, 0, 8)]] * 2, "id of an earlier node"),
        ([[collective(0, 0, -8)]] * 2, 'comm_size="-8"'),
        ([[collective(0, 0, 8)], []], "cut short"),
        ([[collective(0, 0, 8), collective(1, 0, 8)], [collective(0, 0, 8)]], "never joins"),
        ([[Node(0, "s", NodeType.SEND, attributes={"comm_dst": 2, "comm_size": 1})]] * 2, "file missing"),
    ],
)
def test_a_broken_trace_is_refused(tmp_path, ranks, message):
    with pytest.raises(InputError, match=message):
        planning.make(WorkloadOptions(str(written(tmp_path, ranks))), None)


def test_an_export_that_is_cut_anywhere_or_lacks_a_rank_is_refused(tmp_path):
    *_, last, _ = chakra_export.write(load("allreduce", dp=2, size=(8, 16)), tmp_path)
    whole = last.read_bytes()
    for length in range(len(whole)):
        last.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            load(tmp_path)
    last.unlink()
    with pytest.raises(InputError, match="has 2 ranks, and there are files for 1"):
        load(tmp_path)


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip"])
def test_a_truncated_archive_is_refused(tmp_path, kind):
    folder = written(tmp_path / "trace", [[collective(0, ALL_REDUCE, 300)]] * 3)
    archive = tmp_path / shutil.make_archive(tmp_path / "packed", kind, folder)
    archive.write_bytes(archive.read_bytes()[: len(archive.read_bytes().rstrip(b"\0")) * 3 // 4])
    with pytest.raises(InputError, match="cut short"):
        load(archive)


def test_a_node_is_not_read_in_part():
    with pytest.raises(DecodeError):
        chakra_format.decode_node(b"\x08\x01\x0c\x18\x04")  # its id, a stray end of a group, its type


def test_damaged_bytes_are_planned_or_refused(tmp_path):
    first, *_ = chakra_export.write(load("incast", dp=2, size=(8, 16)), tmp_path)
    whole = first.read_bytes()

    @given(st.dictionaries(st.integers(0, len(whole) - 1), st.integers(0, 255), min_size=1, max_size=3))
    def check(changes):
        first.write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(whole)))
        try:
            assert planning.estimate(load(tmp_path), None).iteration_s >= 0
        except InputError as error:
            assert "incast" in str(error) or str(tmp_path) in str(error)

    check()


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gpt2", "tp": 2, "pp": 2, "cp": 2, "dp": 3, "chunks": 2, "global_batch": 6},
        {"model": "mixtral", "dp": 16, "ep": 8, "expert_skew": 1.0, "seq_len": 128},
        {"model": "qwen3-30b-a3b", "dp": 32, "ep": 16, "seq_len": 128},
        {"model": "gpt2", "dp": 7, "zero": 3},
        {"model": "permutation"},
    ],
)
def test_an_exported_plan_reads_back_with_the_same_traffic_and_time(tmp_path, options):
    fabric = topology.load("leafspine")
    original = planning.make(WorkloadOptions(**options), fabric)
    paths = chakra_export.write(original.workload, tmp_path)
    before, after = describe(original), describe(planning.make(WorkloadOptions(str(tmp_path)), fabric))
    for key in ("bytes_sent", "traffic_matrix", "placement"):
        assert after[key] == before[key]
    assert after["predicted"]["ideal_iteration_s"] == pytest.approx(before["predicted"]["ideal_iteration_s"])
    assert before["groups"]["dp"][0] in json.loads(paths[-1].read_text()).values()
    with pytest.raises(InputError, match="there already"):
        chakra_export.write(original.workload, tmp_path)


def test_a_models_name_cannot_steer_an_export(tmp_path):
    (tmp_path / "m.yaml").write_text(
        "{name: ../up, layers: 1, hidden_size: 8, heads: 1, mlp_size: 8, vocabulary: 8}"
    )
    assert (
        chakra_export.write(load(tmp_path / "m.yaml", dp=1), tmp_path / "out")[0]
        == tmp_path / "out" / "up.0.et"
    )


def test_every_public_trace_is_read(shared_data):
    jobs = {path.name: load(path, LEAFSPINE) for path in (shared_data / "chakra").iterdir()}
    assert bytes_sent(jobs["all_reduce_4npus_1MB"]) == {"dp": 6 * 2**20}
    assert bytes_sent(jobs["all_to_all_4npus_1MB"]) == {"ep": 3 * 2**20}
    assert bytes_sent(jobs["custom_ring_allreduce_8npus_1MB"]) == {"pp": 14 * 2**20}
    resnet = jobs["feeder_tests_trace.tar.gz"]
    reduced = sum(size for kind, size in collectives(resnet).elements() if kind == "all_reduce")
    assert reduced == 4 * 25_557_032  # the parameters of ResNet-50, in fp32
    assert not resnet.description["trace"]["unsupported"]
    assert 0.2928 < planning.estimate(resnet, None).iteration_s < 0.2928 + 0.0523  # its kernels, and its CPUs


def work(number, duration_us, after=(), **attributes):
    return Node(number, f"work {number}", NodeType.COMPUTE, after, (), duration_us, attributes)


def iteration_ms(job):
    return planning.estimate(job, None).iteration_s * 1e3


@pytest.mark.parametrize(
    ("first", "second", "expected_ms"),
    [
        ({"stream": 7, "tid": 1}, {"stream": 7, "tid": 2}, 5),
        ({"stream": 7, "tid": 1}, {"stream": 8, "tid": 1}, 3),
        ({"tid": 7}, {"tid": 7}, 5),
        ({"tid": 7}, {"tid": 7, "is_cpu_op": True}, 3),
        ({"tid": 1, "is_cpu_op": True}, {"tid": 1, "is_cpu_op": True}, 5),
        ({}, {}, 5),
        ({}, {"is_cpu_op": True}, 3),
    ],
)
def test_a_stream_a_thread_or_a_processor_runs_one_node_at_a_time(tmp_path, first, second, expected_ms):
    job = load(written(tmp_path, [[work(0, 2000, **first), work(1, 3000, **second)]]))
    assert iteration_ms(job) == pytest.approx(expected_ms)


def test_work_that_waits_for_a_peer_does_not_hold_up_the_work_that_the_peer_needs(tmp_path):
    def message(number, kind, after, peer):
        key = "comm_dst" if kind == NodeType.SEND else "comm_src"
        return Node(number, "message", kind, after, attributes={key: peer, "comm_size": 8})

    send, receive = NodeType.SEND, NodeType.RECEIVE
    first = [message(0, receive, (), 1), work(1, 1000, (0,)), work(2, 2000), message(3, send, (2,), 1)]
    second = [message(0, receive, (), 0), work(1, 4000, (0,)), message(2, send, (1,), 0)]
    job = load(written(tmp_path, [[*first, work(4, 5000)], second]))
    assert iteration_ms(job) == pytest.approx(2 + 5 + 1)


def test_a_groups_collectives_follow_one_another(tmp_path):
    nodes = [collective(n, ALL_REDUCE, 8, pg_name=name) for n, name in enumerate("121")]
    assert [op.after for op in load(written(tmp_path, [nodes] * 2)).programs[0]] == [(), (), (0,)]


@pytest.mark.parametrize(("cluster", "across"), [(None, (1, 3, 5, 7)), (Cluster(4, 4, 1), (1, 3))])
def test_pytorchs_metadata_gives_one_ranks_file_its_world_and_its_groups(tmp_path, cluster, across):
    listed = [
        {"pg_name": name, "ranks": ranks, "group_size": len(ranks) or 8}
        for name, ranks in (("0", []), ("1", [0, 1]), ("3", [0, 2, 4, 6]))
    ]
    metadata = Node(0, "## process_group:init ##", NodeType.METADATA, inputs=str([json.dumps(listed)]))
    nodes = [metadata, collective(1, ALL_GATHER, 10, pg_name="1"), collective(2, ALL_REDUCE, 8, pg_name="3")]
    job = load(written(tmp_path, [nodes]), cluster)
    assert (job.groups["process group 1"][1], job.groups["process group 3"][1]) == ((2, 3), across)
    assert collectives(job) == {("all_gather", 20): 1, ("all_reduce", 8): 1}
    with pytest.raises(InputError, match="has 8 ranks, and there are files for 2"):
        load(written(tmp_path, [nodes, nodes]), cluster)


def test_a_node_without_a_duration_takes_the_longer_of_its_arithmetic_and_its_memory_traffic(tmp_path):
    job = load(written(tmp_path, [[work(0, 0, num_ops=1000, tensor_size=3_350_000_000)]]), gpu="h100")
    assert iteration_ms(job) == pytest.approx(1)  # at 3,350 GB/s


def test_astra_sims_roofline_gives_an_exports_durations_back(tmp_path):
    job = load("gpt2", dp=2, gpu="a100")
    _, *messages = chakra_format.messages(chakra_export.write(job, tmp_path)[0].read_bytes())
    nodes = [node for node in map(chakra_format.decode_node, messages) if node.duration_us > 10]
    assert nodes and b"tensor_size\x68" in b"".join(messages)  # field 13, uint64_val
    for node in nodes:
        flops, size_bytes = node.attributes["num_ops"], node.attributes["tensor_size"]
        speed = min(312e12, 2039e9 * flops / size_bytes)
        assert flops / speed * 1e6 == pytest.approx(node.duration_us, abs=0.5)


def test_a_trace_in_json_is_read_with_its_other_ranks(tmp_path):
    nodes = [
        {"Id": 4, "Name": "work", "NodeType": 4, "data_deps": [], "runtime": 2000, "is_cpu_op": False},
        {"Id": 9, "Name": "sum", "NodeType": 7, "data_deps": [4], "comm_type": 0, "comm_size": 300},
    ]
    for rank in range(3):
        (tmp_path / f"trace.{rank}.json").write_text(json.dumps({"workload_graph": nodes}))
    job = load(tmp_path / "trace.0.json")
    assert bytes_sent(job) == {"dp": 1200} and iteration_ms(job) == pytest.approx(2, rel=0.05)
    (tmp_path / "trace.2.json").write_text('{"workload_graph": [{"Id": 1}]}')
    with pytest.raises(InputError, match="trace.2.json: a node lacks 'NodeType'"):
        load(tmp_path / "trace.0.json")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "what"),
    [
        ({"schemaVersion": 1, "traceEvents": []}, "profiler's trace"),
        ({"schema": "1.1.1-chakra.0.0.4", "nodes": []}, "execution trace"),
    ],
)
def test_pytorchs_own_json_is_named_with_the_way_to_convert_it(tmp_path, pack, content, what):
    (tmp_path / "step.json").write_bytes(pack(json.dumps(content).encode()))
    with pytest.raises(InputError, match=f"is a PyTorch {what}.*chakra_trace_link.*chakra_converter"):
        load(tmp_path / "step.json")

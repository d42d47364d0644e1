import pytest
from hypothesis import given

from testbed.base.errors import InputError
from testbed.plan import planning
from testbed.workload.operations import Cluster, Collective, Compute
from tests.damage import damaged
from tests.workload.helpers import LEAFSPINE, bytes_sent, collectives, compute_s, load, run_to_the_end

TEXT = """\
HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 2 pp: 1 ga: 1 all_gpus: 8 checkpoints: 0
2
first  -1 1000 BROADCAST 64   2000 SHUFFLE 77       3000 REDUCESCATTER 4000 100
second -1 0    ALLTOALL_EP 10 0    ALLREDUCE 1000   0    ALLGATHER_DP_EP 600 100
"""
COLUMNS = "comm_type,comm_group,comm_group_size,msg_size,stage,dst,src,additional,_elapsed_time,count\n"
END = "CommType.epoch_end,None,None,0,,None,None,,None,1\n"
CSV = f"""\
[ pp_stage0: [rank0, rank1] ]
{COLUMNS}CommType.broadcast,CommGroup.dp_group,2,999,init,None,0,,None,1
{END}CommType.isend,CommGroup.pp_group,1,500,forward_step,None,None,send_next,None,2
CommType.gossip,CommGroup.dp_group,2,123,step,None,None,,None,1
CommType.all_reduce,CommGroup.dp_group,2,1000,step,None,None,,None,1
{END}[ pp_stage1: [rank2, rank3] ]
{COLUMNS}CommType.irecv,CommGroup.pp_group,1,500,forward_step,None,None,recv_prev,None,2
CommType.computation,None,None,"((1, 2), (2, 3))",forward,None,None,,7000,1
{END}"""


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "trace").write_text(text, encoding=encoding)
    return tmp_path / "trace"


def test_a_text_workload_runs_forward_then_backward_on_simais_groups(tmp_path):
    job = load(written(tmp_path, TEXT))
    assert [(op.kind, op.group) for op in job.programs[0] if hasattr(op, "kind")] == [
        ("broadcast", "tp"),
        ("all_to_all", "ep"),
        ("all_reduce", "tp"),
        ("all_gather", "expert-dp"),
        ("reduce_scatter", "dp"),
    ]
    assert [job.groups[name][0] for name in ("tp", "ep", "expert-dp", "dp")] == [
        (0, 1),
        (0, 2),
        (0, 4),
        (0, 2, 4, 6),
    ]
    assert compute_s(job) == pytest.approx(6e-6 + 5 * 100e-9)  # with an update after each collective
    assert job.description["trace"]["unsupported"] == [{"operation": "SHUFFLE", "count": 1, "bytes": 77}]
    assert any("SHUFFLE" in note and "77 bytes" in note for note in map(str, job.notes))


def test_a_list_replays_each_stages_first_iteration(tmp_path):
    job = load(written(tmp_path, CSV))
    assert run_to_the_end(job) and job.program_of == (0, 0, 1, 1)
    assert bytes_sent(job) == {"pp": 2 * 2 * 500, "dp": 2000}
    assert compute_s(job, rank=2) == pytest.approx(7e-6)
    assert job.description["trace"]["unsupported"] == [
        {"operation": "gossip on dp_group", "count": 1, "bytes": 123}
    ]


def test_a_send_is_posted_together_with_the_receive_before_it(tmp_path):
    def stage(number, *calls):
        rows = [
            f"CommType.i{call[:4]},CommGroup.pp_group,1,9,step,None,None,{call},None,1\n" for call in calls
        ]
        return f"[ pp_stage{number}: [rank{number}] ]\n{COLUMNS}{''.join(rows)}{END}"

    job = load(written(tmp_path, stage(0, "recv_next", "send_next") + stage(1, "recv_prev", "send_prev")))
    assert planning.estimate(job, None).iteration_s > 0


def test_a_list_without_group_sizes_runs_on_every_host(tmp_path):
    text = "comm_type,comm_group,msg_size\nall_gather,dp_group,800\nepoch_end,None,0\n"
    assert bytes_sent(load(written(tmp_path, text), LEAFSPINE)) == {"dp": 7 * 800}


@pytest.mark.parametrize("text", [TEXT, CSV])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_files_read_as_the_clean_ones(tmp_path, text, encoding):
    clean = load(written(tmp_path, text))
    assert load(written(tmp_path, text.replace("\n", "\r\n"), encoding)) == clean


@pytest.mark.parametrize("text", [TEXT[:-30], TEXT[: TEXT.index("second")], CSV[:-20], CSV[: -len(END)]])
def test_a_truncated_file_is_refused(tmp_path, text):
    with pytest.raises(InputError, match="cut short"):
        load(written(tmp_path, text))


def test_a_trace_too_large_for_the_fabric_loses_replicas_and_says_so(tmp_path):
    job = load(written(tmp_path, TEXT.replace("all_gpus: 8", "all_gpus: 1024")), LEAFSPINE)
    assert job.ranks == 64
    assert "warning: the trace was made for dp=512, and is replayed with dp=32." in map(str, job.notes)


@pytest.mark.parametrize("text", [TEXT, CSV])
def test_a_damaged_file_is_planned_or_refused(tmp_path, text):
    @given(damaged(text))
    def check(content):
        try:
            assert planning.estimate(load(written(tmp_path, content)), None).iteration_s >= 0
        except InputError as error:
            assert "trace" in str(error)

    check()


def test_every_public_workload_is_read(shared_data):
    jobs = {path.stem: load(path) for path in (shared_data / "aicb").iterdir() if path.stem != "nic_ratio"}
    assert len(jobs) == 11 and all(bytes_sent(jobs[name]) for name in jobs if name != "workload_analytical")
    assert jobs["workload_analytical"].ranks == 9216
    listed = collectives(jobs["G13B-M1-C02_GPT13B_megatron_tp8_pp1_mbs1_sp"], axis="tp")
    ours = collectives(load("gpt3-13b", tp=8, dp=16), axis="tp")
    assert {key: n for key, n in listed.items() if key[1] > 2e7} == {
        key: n for key, n in ours.items() if key[1] == 20_971_520
    }


@pytest.mark.parametrize(("delimiter", "first_line"), [(";", ""), ("\t", ""), (";", "sep=;\n")])
def test_a_list_that_a_spreadsheet_saved_gives_the_same_bytes(tmp_path, delimiter, first_line):
    rows = COLUMNS + "CommType.all_reduce,CommGroup.dp_group,2,1000,step,None,None,,None,1\n" + END
    (tmp_path / "trace.csv").write_text(first_line + rows.replace(",", delimiter))
    assert bytes_sent(load(tmp_path / "trace.csv")) == {"dp": 2000}


def test_a_collective_with_no_size_is_not_taken_for_an_empty_one(tmp_path):
    rows = COLUMNS + "CommType.all_reduce,CommGroup.dp_group,2,,step,None,None,,None,1\n" + END
    (tmp_path / "trace.csv").write_text(rows)
    with pytest.raises(InputError, match="trace.csv:2: this all_reduce has no msg_size"):
        load(tmp_path / "trace.csv")


def listed(*rows):
    """Each row is `kind,group,group size,bytes,stage`, then optionally `dst,src,additional,time`."""
    lines = [END if row == END else f"{row}{',' * (8 - row.count(','))},1\n" for row in rows]
    return COLUMNS + "".join(lines)


def iteration_s(job):
    return planning.estimate(job, None).iteration_s


def test_rows_before_the_first_epoch_end_are_set_up_whatever_their_stage(tmp_path):
    text = listed("all_reduce,dp_group,4,7,any", END, "all_reduce,dp_group,4,1000,test_step", END)
    assert bytes_sent(load(written(tmp_path, text))) == {"dp": 6000}
    with pytest.raises(InputError, match="cut short"):
        load(written(tmp_path, listed("all_reduce,dp_group,4,7,warmup", END)))


def test_a_list_gives_the_size_of_its_pipeline_and_the_root_of_a_reduce(tmp_path):
    rows = (
        "all_reduce,pp_group,4,100,step",
        "reduce,dp_group,2,8,step,1",
        "all_reduce,embedding_group,2,10,step",
    )
    job = load(written(tmp_path, listed(*rows, END)))
    assert job.groups["pp"] == ((0, 2, 4, 6), (1, 3, 5, 7)) and job.programs[0][1].root == 1
    assert bytes_sent(job)["pp"] == 2 * 6 * 100 + 2 * 2 * 10


def test_the_first_stages_list_alone_gives_every_stages_messages(tmp_path):
    calls = "isend,pp_group,1,500,forward,,,send_next", "irecv,pp_group,1,70,backward,,,recv_next"
    job = load(written(tmp_path, listed("all_reduce,pp_group,3,8,init", END, *calls, END)))
    assert run_to_the_end(job) and bytes_sent(job) == {"pp": 2 * 500 + 2 * 70}


@pytest.mark.parametrize(
    ("rows", "expected_s"),
    [
        (["computation,,,((1 2) (2 3)),forward,,,,5", "all_reduce,dp_group,2,8,step,,,,0.1"], 5e-3),
        (["computation,,,((1000 2 3000) (3000 500)),forward"], 2 * 2000 * 3000 * 500 / (989e12 * 0.62)),
    ],
)
def test_a_computation_takes_a_logs_milliseconds_or_else_the_time_of_its_product(tmp_path, rows, expected_s):
    assert compute_s(load(written(tmp_path, listed(*rows, END)))) == pytest.approx(expected_s)


def pipeline(pp, vpp, ga, size_bytes, dp=1):
    """Each layer takes 1 ms forward and 2 ms backward."""
    rows = [
        "grad_param_comm -1 0 NONE 0 0 NONE 0 0 ALLREDUCE 1000 0",
        *["layer -1 1000000 NONE 0 1000000 NONE 0 1000000 NONE 0 0"] * (vpp * ga),
        "optimizer1 -1 0 NONE 0 0 NONE 0 0 NONE 0 0",
    ]
    header = (
        f"model_parallel_NPU_group: 1 pp: {pp} vpp: {vpp} ga: {ga} all_gpus: {pp * dp} pp_comm: {size_bytes}"
    )
    return "\n".join([f"HYBRID_TRANSFORMER_FWD_IN_BCKWD {header}", str(len(rows)), *rows])


@pytest.mark.parametrize(("pp", "vpp", "ga"), [(4, 1, 8), (4, 2, 8), (2, 3, 2), (4, 3, 6), (3, 2, 1)])
def test_a_text_workloads_stages_pass_each_micro_batch_on_and_back(tmp_path, pp, vpp, ga):
    job = load(written(tmp_path, pipeline(pp, vpp, ga, "64.0")))
    assert run_to_the_end(job) and not job.description["trace"]["unsupported"]
    assert bytes_sent(job) == {"pp": 2 * ga * (pp * vpp - 1) * 64}
    assert compute_s(job, rank=pp - 1) == pytest.approx(3e-3 * vpp * ga)
    if ga % pp == 0:  # SimAI's bubble
        assert iteration_s(job) == pytest.approx(3e-3 * vpp * ga * (1 + (pp - 1) / (ga * vpp)), rel=0.01)


def test_a_small_fabric_keeps_two_replicas_and_the_stages_that_fit(tmp_path):
    job = load(written(tmp_path, pipeline(8, 1, 8, 64, dp=16)), Cluster(6, 6, 1))
    assert bytes_sent(job) == {"pp": 2 * 2 * 8 * 2 * 64, "dp": 3 * 2000}
    assert "warning: the fabric has room for only 3 of the trace's 8 pipeline stages." in map(str, job.notes)


ROWS = "3\n" + "".join(
    f"{name} -1 {n} ALLTOALL {n} {n + 1} ALLGATHER {n + 1} {n + 2} ALLREDUCE {n + 2} 0\n"
    for name, n in (("a", 10), ("b", 20), ("c", 30))
)


def steps(job):
    """A computation as its nanoseconds, and a collective as its bytes and group."""
    return " ".join(
        f"{op.duration_s * 1e9:.0f}" if isinstance(op, Compute) else f"{op.size_bytes}{op.group}"
        for op in job.programs[0]
    )


FORWARD = "10 10tp 20 20tp 30 30tp"
BACKWARD = "31 31tp 32 32dp 21 21tp 22 22dp 11 11tp 12 12dp"
MODEL = "10 10all 20 20all 30 30all 31 31all 32 21 21all 22 11 11all 12"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("MICRO", "12dp 22dp 32dp"),
        ("DATA", "10 20 30 32 32dp 31 22 22dp 21 12 12dp"),
        ("MODEL", MODEL),
        ("HYBRID_TRANSFORMER", MODEL),
        ("DISTRIBUTED_INFERENCE", "10 10all 20 20all 30 30all"),
        ("HYBRID_DATA_MODEL", f"{FORWARD} {BACKWARD}"),
        ("HYBRID_MODEL_DATA", f"{FORWARD} {BACKWARD}".translate(str.maketrans("td", "dt"))),
        ("HYBRID_DLRM 1", "10 10all 20 30 32 32dp 31 11all 22 22dp 21 12 12dp"),
        (
            "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 mode: 1 "
            "checkpoints: 1 0 checkpoint_initiates: 1 2",
            f"{FORWARD} 10 10tp 20 20tp {BACKWARD}",
        ),
    ],
)
def test_each_policy_steps_through_the_rows_as_simai_does(tmp_path, header, expected):
    job = load(written(tmp_path, f"{header}\n{ROWS}"), LEAFSPINE)
    assert steps(job) == expected and iteration_s(job) > 0


def test_a_customized_row_names_its_own_policy_and_rows_beyond_the_count_are_left(tmp_path):
    row = "a -1 0 ALLGATHER 1 0 NONE 0 0 ALLREDUCE 2 0"
    job = load(
        written(tmp_path, f"HYBRID_CUSTOMIZED\n3\n{row} DATA\n{row} MODEL\n{row} HYBRID_DATA_MODEL\nx")
    )
    assert steps(job) == "1all 1tp 2dp 2all" and any(
        "the rest is not read" in note for note in map(str, job.notes)
    )


def test_an_input_gradients_collective_overlaps_with_the_weight_gradient_under_model(tmp_path):
    job = load(written(tmp_path, f"MODEL\n{ROWS}"))
    exchange, weights, following = job.programs[0][7:10]
    assert isinstance(exchange, Collective) and (weights.after, following.after) == ((6,), (7, 8))

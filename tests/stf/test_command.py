from pathlib import Path

import pytest

from testbed.cli.main import main

HERE = Path(__file__).parent
PROGRAM = str(HERE.parent / "p4runtime" / "server" / "programs" / "entities.json")
ROUTE = "add by_exact b:5 forward(port:2)\n"
FRAME = "01 00000000 0005 00"
both_switches = pytest.mark.parametrize("switch", ["embedded", pytest.param("bmv2", marks=pytest.mark.bmv2)])


@pytest.fixture
def stf(tmp_path, capsys, monkeypatch):
    def run(text, *flags, switch="embedded"):
        monkeypatch.chdir(tmp_path)
        Path("t.stf").write_text(text)
        code = main(["stf", PROGRAM, "t.stf", "--switch", switch, *flags])
        return code, "".join(capsys.readouterr())

    return run


@both_switches
def test_every_statement(stf, switch):
    code, output = stf((HERE / "entities.stf").read_text(), switch=switch)
    assert [line.split(": ", 1)[1] for line in output.splitlines()] == [
        "In.seen[7] has 11 packets and 1008 bytes",
        "In.limits[3] is 0:5 0:6",
        "session 4 goes to group 9",
        "In.last_a[2] is 17",
        "In.last_a[2] is 0",
        "18 in, 22 out",
    ]
    assert code == 0


@both_switches
def test_a_line_that_the_switch_refuses_is_a_warning(stf, switch):
    code, output = stf(f"{ROUTE}{ROUTE}packet 1 {FRAME}\nexpect 2", switch=switch)
    assert code == 0 and output.startswith("warning: t.stf:2: the switch refused this line")


def test_a_difference_is_marked_under_its_digits(stf):
    code, output = stf(f"{ROUTE}packet 1 {FRAME} {'00' * 10} abcd\nexpect 2 {FRAME} {'**' * 10} a1c2")
    assert code == 1
    assert output.splitlines() == [
        "t.stf:3: the packet of line 2 left port 2 with a difference at byte 18",
        "  byte 16    expected  **** a1c2",
        "             got       0000 abcd",
        "                             ^ ^",
        "FAIL t.stf on the embedded switch: 1 in, 1 out",
    ]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("expect 2 01 $", "with 8 bytes, not 1"),
        (f"expect 2 {FRAME} **", "with 8 bytes, not at least 9"),
        ("expect 2\nexpect 2", "t.stf:4: a missing packet: port 2 sent 1 packet, and the test expects 2"),
        ("expect 3\npacket 1 01 00000000 0006 00", "The program dropped the packet of line 4"),
        ("packet 2 01 00000000 0006 00", "t.stf:2: an unexpected packet: port 2 sent 1 packet"),
        ("no_packet", "t.stf:3: expected no packet, but the switch sent one on port 2"),
        (
            "expect 2\ncheck_counter hits(0) packets > 1",
            "expected packets > 1, but In.hits[0] has 1 packets",
        ),
    ],
)
def test_mismatches(stf, rest, message):
    code, output = stf(f"{ROUTE}packet 1 {FRAME}\n{rest}")
    assert code == 1 and message in output


def test_a_port_that_no_line_names_passes_as_in_p4c_but_with_a_warning(stf):
    code, output = stf(f"{ROUTE}packet 1 {FRAME}")
    assert code == 0 and "warning: t.stf:2: 1 packet left by port 2, which no line names" in output


def test_a_trace_shows_states_hits_and_actions(stf):
    code, output = stf(f"{ROUTE}packet 1 {FRAME}\nexpect 2", "--trace", switch="auto")
    order = [
        "8 bytes into port 1",
        "state     test",
        "In.by_exact",
        "In.forward",
        "out of port 2: 0100 0000",
    ]
    places = [output.index(text) for text in order]
    assert code == 0 and places == sorted(places)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (
            "add by_exat b:5 forward(port:2)",
            (),
            't.stf:1: the program has no table "by_exat". Did you mean "by_exact"?',
        ),
        ("register_read last_a 4", (), 't.stf:1: the index "4" is not from 0 to 3'),
        ("check_counter hits($A)", (), 'has the label "A"'),
        ("mc_node_associate 1 0", (), "no multicast group"),
        ("# nothing", (), "no statements"),
        ("wait", ("--switch", "tofino"), "--switch"),
        ("wait", ("--switch", "bmv2", "--trace"), "--trace needs the embedded switch"),
    ],
)
def test_bad_input(stf, text, flags, message):
    code, output = stf(text, *flags)
    assert code == 2 and message in output


def test_a_bad_index_is_a_warning_with_its_source_line(stf):
    code, output = stf("packet 1 08 0000012c 0000 00\nexpect 0")
    assert code == 0 and output.startswith("warning: entities.p4:")

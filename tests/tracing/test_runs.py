from pathlib import Path

import testbed

DROP = "mark_to_drop", ("header", "standard_metadata")
SPARE = "field", ["standard_metadata", "enq_timestamp"]


def expression(op, left, right):
    left, right = ({"type": kind, "value": value} for kind, value in (left, right))
    return "expression", {"type": "expression", "value": {"op": op, "left": left, "right": right}}


def test_a_stuck_run_prints_the_trace_of_its_first_dropped_frame(command, routes):
    routes("s2", "to_port 10.0.1.1/32 => 1")
    code, output = command("run --entries own --out run")
    kept = Path("run/first_drop.txt").read_text()
    assert code == 1 and kept in output
    assert "The first came to s2 from s1" in kept and "opcode=RC_SEND_FIRST" in kept
    assert "miss      testbed.route: destination=10.0.2.1" in kept


def test_the_replay_has_a_controllers_entries_and_does_not_run_it_again(command):
    Path("deny.py").write_text(
        "def setup(topology, switches):\n"
        "    print('set up')\n"
        "    switches['s1'].add('route', ['10.0.0.0/8'], 'drop')\n"
    )
    _, output = command("run --controller deny.py --out run")
    assert output.count("set up") == 1 and "hit       testbed.route: destination=10.0.0.0/8" in output


def test_frames_that_a_host_refuses_are_traced_from_their_source(command, edited):
    edited(checksums=[])
    code, output = command("run --p4 edited.json --out run")
    assert code == 1 and "This is a replay" in output
    assert "The packet did not arrive: h2 refused it for a wrong checksum." in output


def test_an_acknowledgement_that_is_lost_is_traced(command, routes):
    routes("s1", "to_port 10.0.2.1/32 => 2", "to_port 10.0.1.1/32 => 0")
    _, output = command("run --entries own --out run")
    assert "opcode=RC_ACKNOWLEDGE" in output and "s1 sent it to port 0, which has no link." in output


def test_a_drop_that_a_replay_does_not_repeat_gets_its_line_and_no_trace(command, edited):
    cell = ("register_array", "seen"), ("hexstr", "0x0")  # not in P4Info, so a replay starts it at 0
    edited(
        ("register_read", SPARE, *cell),
        ("register_write", *cell, expression("+", SPARE, ("hexstr", "0x1"))),
        ("_jump_if_zero", expression("==", SPARE, ("hexstr", "0x3")), ("hexstr", "0x63")),
        DROP,
        register_arrays=[{"name": "seen", "id": 0, "size": 1, "bitwidth": 32}],
    )
    code, output = command("run --p4 edited.json --out run")
    assert code == 0 and "psn=3 " in output and "ingress, at edited.p4:4." in output
    assert "There is no trace" in output and "ingress, from port" not in output


def test_losses_that_are_not_the_programs_are_not_traced(command):
    code, _ = command("run --fault loss:s1-s2:10% --out run")
    assert code == 0 and testbed.load("run").summary["retransmits"] > 0
    assert not Path("run/first_drop.txt").exists() and not Path("run/log_msg.csv").exists()


def test_the_kept_routes_are_entries_that_give_the_same_run(command):
    command("run --topo leafspine --out first")
    assert (
        "table_add testbed.next_hop set_port 1 => 4\n" in Path("first/routes/leaf1-commands.txt").read_text()
    )
    command("run --topo leafspine --entries first/routes --out second")
    assert Path("first/ports.csv").read_text() == Path("second/ports.csv").read_text()
    assert not Path("second/routes").exists()


def test_the_first_messages_of_each_switch_are_kept_as_text(command, edited):
    edited(
        (
            "log_msg",
            ("string", "=ttl \x1b{}"),
            ("parameters_vector", [{"type": "field", "value": ["ipv4", "ttl"]}]),
        )
    )
    command("run --p4 edited.json --size 4MiB --out run")
    lines = Path("run/log_msg.csv").read_text().splitlines()
    assert lines[:2] == ["switch,line,text", "s1,edited.p4:1,'=ttl  62"]
    assert lines[1001] == 's1,,"Only the first 1,000 messages were kept."'
    assert len(testbed.load("run").table("log_msg")["text"]) == 2 * 1001


def test_a_drop_is_blamed_on_the_line_that_last_set_the_port(command, edited):
    port = "field", ["standard_metadata", "egress_spec"]
    edited(DROP, ("assign", port, ("hexstr", "0x1")), ("assign", port, ("hexstr", "0x1ff")))
    assert "ingress, at edited.p4:3." in command("run --p4 edited.json --out run")[1]

"""What p4c made of our own programs is kept, so that these comparisons need no p4c.

To record the generated programs again: python -m tests.p4.frontend.test_against_p4c
"""

from pathlib import Path

import pytest

from benchmarks import compilers
from testbed.base import locations
from testbed.p4.finding import find_program
from testbed.p4.frontend import embedded, p4c
from testbed.p4.frontend.sources import read_sources
from testbed.stf import runner, script

TESTS = Path(__file__).resolve().parents[2]
RECORDED = Path(__file__).with_name("generated.stf")
SEEDS = range(50)
WITNESSES = sorted(TESTS.rglob("*.p4info.txtpb"))
PACKET_TESTS = sorted((TESTS / "p4" / "cgen" / "programs").glob("*.stf"))


def compiled(beside):
    name = beside.name.partition(".")[0]
    folder = locations.bundled("p4src") if name == "fabric" else beside.parent
    return embedded.compile_sources(read_sources(folder / f"{name}.p4"))


@pytest.mark.parametrize("witness", WITNESSES, ids=lambda path: path.name)
def test_p4info_is_the_same_as_p4cs(witness):
    assert compilers.in_order(compiled(witness).p4info) == compilers.in_order(witness.read_text())


@pytest.mark.parametrize("switch", ["embedded", pytest.param("bmv2", marks=pytest.mark.bmv2)])
@pytest.mark.parametrize("test", PACKET_TESTS, ids=lambda path: path.name)
def test_packets_fare_as_they_did_with_p4cs_json_on_bmv2(test, switch):
    assert runner.run(compiled(test).json.encode(), script.read(test), switch).failures == ()


def test_generated_programs_do_what_was_recorded_from_p4c_on_bmv2():
    ours = embedded.compile_sources(compilers.generated_sources(SEEDS))
    result = runner.run(ours.json.encode(), script.read(RECORDED))
    assert result.failures == () and len(result.exchanges) == 4 * len(SEEDS)


@pytest.mark.bmv2
@pytest.mark.parametrize("name", locations.presets("p4src", ".p4"))
def test_a_bundled_program_is_the_same_from_both_compilers(name):
    ours, theirs = find_program(name), find_program(name, "p4c")
    assert (ours.compiler, theirs.compiler, theirs.notes) == ("embedded", "p4c", ())
    assert compilers.in_order(ours.p4info_text) == compilers.in_order(theirs.p4info_text)
    assert ours.has_known_paths == theirs.has_known_paths
    assert compilers.check_random(ours.json, theirs.json, 200) == (compilers.SAME, "")


if __name__ == "__main__":
    program = p4c.compile_sources(compilers.generated_sources(SEEDS)).json.encode()
    lines = ["# Recorded from p4c and simple_switch_grpc by: python -m tests.p4.frontend.test_against_p4c"]
    for exchange in runner.run(program, compilers.generated_packets(SEEDS, 4), "bmv2").exchanges:
        lines += [f"packet 1 {exchange.packet.frame.hex()}"]
        lines += [f"expect {port} {frame.hex()} $" for port, frame in exchange.sent]
    RECORDED.write_text("\n".join([*lines, ""]))

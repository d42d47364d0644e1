"""Neither BMv2 nor the embedded switch offers registers by P4Runtime, so a stand-in does (P4Runtime 9.7)."""

from types import SimpleNamespace

import pytest

from testbed.base.errors import RunError
from testbed.p4.finding import find_program
from testbed.p4.options import ProgramOptions
from testbed.p4.programs import Programs, SwitchProgram
from testbed.p4runtime.client.registers import RuntimeRegisters


def test_what_is_written_is_read_back_and_a_refusal_names_the_register():
    program, stored = find_program("flowlet"), []
    register = next(iter(program.info.registers))
    client = SimpleNamespace(
        write=lambda updates: stored.extend(update.entity for update in updates),
        read=lambda wanted: [
            each for each in stored if each.register_entry.register_id == wanted[0].register_entry.register_id
        ],
    )
    registers = RuntimeRegisters({"s1": client}, Programs({"s1": SwitchProgram(program)}, ProgramOptions()))
    registers.write_register("s1", register.preamble.name, 2, 300)
    assert stored[0].register_entry.data.bitstring == b"\x01\x2c"
    assert registers.read_register("s1", register.preamble.name) == [0, 0, 300] + [0] * (register.size - 3)

    def refuse(_):
        raise RunError("UNIMPLEMENTED")

    client.read = refuse
    with pytest.raises(RunError, match=f"{register.preamble.name} cannot be read: UNIMPLEMENTED"):
        registers.read_register("s1", register.preamble.name)

import pytest

from testbed.base import locations
from tests.p4.frontend.skeleton import compiled, program

FABRIC = (locations.bundled("p4src") / "fabric.p4").read_text()
CARELESS = FABRIC.replace("UpdateChecksum()", "VerifyNothing()")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            program("hdr.stack[1].setValid(); $emit packet.emit(hdr.h);"),
            "stack[1] is made valid here, and never",
        ),
        (program("$emit "), "the header h is made valid here, and never emitted"),
        (program("$locals table t { actions = { } }"), "the table t is never applied"),
        (program("meta.x = 300;"), "300 does not fit in bit<8>, and becomes 44"),
        (program("for (; meta.x < 3; meta.x += 1) { }"), "p4c 1.2.5 gets a loop wrong"),
        (program("$locals register<int<8>>(1) r; $apply r.read(hdr.h.s, 0);"), "loses its sign"),
        (CARELESS, "this changes the IPv4 header ipv4, and nothing computes its checksum"),
    ],
    ids=["added", "extracted", "table", "overflow", "loop", "sign", "checksum"],
)
def test_a_beginners_mistake_gets_one_warning(text, words, tmp_path):
    [note] = compiled(tmp_path, text).notes
    assert note.is_warning and note.place and words in note.text


@pytest.mark.parametrize(
    "text",
    [
        FABRIC,
        program("hdr.h.setInvalid(); $emit "),
        program("h_t local; local.setValid(); meta.x = -1;"),
        program("$top type bit<8> id_t; const id_t k = 0; $apply id_t v = 2; v = 3;"),
    ],
)
def test_what_is_meant_gets_none(text, tmp_path):
    assert compiled(tmp_path, text).notes == ()

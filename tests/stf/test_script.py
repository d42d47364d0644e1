import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from testbed.base.errors import InputError
from testbed.stf import script
from testbed.stf.script import Add, Call, CheckCounter, Command, Expect, Packet, SetDefault


def only(text):
    (line,) = script.parse(text)
    return line.statement


@pytest.mark.parametrize(
    ("text", "statement"),
    [
        ("packet 1 0A0b 0 c  # a comment", Packet(1, b"\x0a\x0b\x0c")),
        ("EXPECT 2 0a ** F$", Expect(2, "0a**f", whole=True)),
        ("expect 2", Expect(2, "", whole=False)),
        ("add t 5 h.a:0x1* b : 3/8 act( x:1 , y:0b1 ) = A", Add(
            "t", 5, (("h.a", "0x1*"), ("b", "3/8")), Call("act", (("x", "1"), ("y", "0b1"))), "A"
        )),
        ('add "c.t" "h.a & 3":1 s$0.v:2 "c.go"()', Add(
            "c.t", None, (("h.a & 3", "1"), ("s$0.v", "2")), Call("c.go", ()), None
        )),
        ("add t mac:08:00:00:00:01:11 ip:10.0.0.0/8 go()", Add(
            "t", None, (("mac", "08:00:00:00:01:11"), ("ip", "10.0.0.0/8")), Call("go", ()), None
        )),
        ("setdefault t drop()", SetDefault("t", Call("drop", ()))),
        ("check_counter c($A) BYTES >= 0x10", CheckCounter("c", "A", "bytes", ">=", 16)),
        ("check_counter c(3)", CheckCounter("c", 3, None, "==", 0)),
        ("mc_node_create 7 1 2 3", Command("mc_node_create", "", (7, 1, 2, 3), ())),
        ("meter_set_rates m 2 0.5:4 1:5", Command("meter_set_rates", "m", (2,), ((0.5, 4), (1.0, 5)))),
    ],
)  # fmt: skip
def test_statements(text, statement):
    assert only(text) == statement


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pakcet 1 00", 'Did you mean "packet"'),
        ("packet 1 000", "3 hexadecimal digits"),
        ("packet 1 0x00", '"x" is not a hexadecimal digit'),
        ("packet 512 00", "not from 0 to 511"),
        ("expect 1 00$00", r'"\$" is not a hexadecimal digit'),
        ("add t k:1 act", "does not have the form: add TABLE"),
        ("add t k:1 act(1)", "NAME:VALUE"),
        ('add "t k:1 act()', "not closed"),
        ("mirroring_add 1", "mirroring_add SESSION PORT"),
        ("remove t", "remove all"),
    ],
)
def test_errors_name_the_line(text, message):
    with pytest.raises(InputError, match=f"^my.stf:3: .*{message}"):
        script.parse(f"# first\n\n{text}\n", "my.stf")


def test_a_windows_file_reads_as_a_unix_one(tmp_path):
    path = tmp_path / "my test.stf"
    path.write_bytes(b"\xef\xbb\xbfpacket 1 00\r\n\texpect 2 00 $\r\n")
    assert [line.statement for line in script.read(path)] == [Packet(1, b"\0"), Expect(2, "00", whole=True)]


WORDS = [
    "add",
    "packet",
    "expect",
    "check_counter",
    *script.COMMANDS,
    *["t", "1", "0x*", ":", "(", ")", ",", '"', "$", "=", "==", "/", "²", "\n"],
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3)).map(" ".join))
@example("add t " + "a:1:1:1:1:1:1 " * 3000 + "!")
@example("add t " + "9" * 5000 + " a()")
@example("packet 0x" + "f" * 9000 + " 00")
def test_any_text_is_read_or_refused(text):
    try:
        assert all(line.place.startswith("test.stf:") for line in script.parse(text))
    except InputError as error:
        assert str(error).startswith("test.stf:")

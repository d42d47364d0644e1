import signal
import sys
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from testbed.base.errors import InputError, RunError
from testbed.engine.cc.header import parse_header
from testbed.engine.transport.options import TransportOptions
from testbed.experiment.settings import Settings
from tests.damage import damaged
from tests.engine.rig import NS, RATE_BPS, US, Pair, back_to_back, finish, is_data, marked, psn_of


@pytest.fixture
def write(tmp_path):
    """A file whose class has this body, from line 4 on."""

    def write(body):
        start = "from testbed import CongestionControl\nseen = []\nclass Mine(CongestionControl):\n"
        path = tmp_path / "my cc.py"
        path.write_text(start + textwrap.indent(textwrap.dedent(body).strip(), "    "))
        return str(path)

    return write


def seen():
    return sys.modules["testbed_user_cc"].seen


def test_a_rate_paces_the_flow(write):
    pair = Pair(cc=write("def on_start(self): self.rate_bps = self.line_rate_bps / 10"))
    pair.transport.send(0, 10**6)
    times_s = [output.time_s for output in pair.run(200 * US)]
    assert times_s[-1] - times_s[-2] == pytest.approx(10 * (4154 + 8) * NS)


def test_a_window_bounds_what_is_outstanding(write):
    pair = Pair(cc=write("def __init__(self): self.window_bytes = 3 * self.packet_bytes"))
    pair.transport.send(0, 10**6)
    assert len(pair.run(200 * US)) == 3


def test_each_hook_hears_its_events(write):
    pair = Pair(
        cc=write("""
            timer_s = 100e-6
            def on_start(self): seen.append(("start", self.source, self.destination))
            def on_ack(self, ack): seen.append(("ack", ack.acked_bytes, ack.marked))
            def on_cnp(self): seen.append(("cnp",))
            def on_loss(self, timeout): seen.append(("loss", timeout))
            def on_timer(self): seen.append(("timer", round(self.now_s * 1e6)))
        """),
        tuned={"timeout": 250 * US},
    )
    pair.transport.send(0, 1000)
    frame = pair.run(260 * US)[1].frame
    pair.network.inject("s1", 2, marked(frame))
    pair.forward(1)
    pair.run(1.0)
    timers = ("timer", 100), ("timer", 200)
    assert seen() == [("start", "h1", "h2"), *timers, ("loss", True), ("cnp",), ("ack", 1000, True)]


def test_times_and_rates_are_real_ones_whatever_the_slowdown(write):
    body = "def on_ack(self, ack): seen.extend([ack.rtt_s, self.line_rate_bps])"
    pair = Pair(cc=write(body), tuned={"slowdown": 100})
    pair.transport.send(0, 4096)
    pair.network.inject("s1", 2, pair.run(20 * US)[0].frame)
    pair.to_sender(pair.run(50 * US)[0].frame)
    assert seen() == pytest.approx([51 * US / 100, 100 * RATE_BPS])


def test_a_declared_header_is_sent_rewritten_and_echoed(write):
    body = """
        def on_start(self): self.header["wish"] = 5
        def on_ack(self, ack): seen.append(ack.header)
    """
    pair = Pair(cc=write(body), header=parse_header("wish:4, least:12=0xfff"))
    pair.transport.send(0, 4096)
    frame = pair.run(20 * US)[0].frame
    assert frame[54:56] == b"\x5f\xff"
    pair.network.inject("s1", 2, frame[:54] + b"\x50\x2a" + frame[56:])
    pair.forward(1)
    assert seen() == [{"wish": 5, "least": 42}]
    assert [echo.header for echo in pair.transport.take_echoes()] == seen()


def test_a_flow_may_pause_and_go_on(write):
    body = """
        rate_bps, timer_s = 0, 1e-3
        def on_timer(self): self.rate_bps = self.line_rate_bps
    """
    pair = Pair(cc=write(body))
    pair.transport.send(0, 2 * 4096)
    pair.forward(1)
    sent = [(psn_of(each.frame), round(each.time_s, 4)) for each in pair.frames if is_data(each.frame)]
    assert sent == [(0, 1e-3), (1, 1e-3)]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "def on_ack(self, ack):\n    1 / 0",
            r"cc.py:5: ZeroDivisionError: .* in on_ack of the flow from h1 to h2",
        ),
        ("def on_start(self): raise SystemExit", "cc.py:4: SystemExit"),
        (
            "def on_ack(self, ack): self.rate_bps = 0",
            "Mine set rate_bps = 0 on the flow from h1 to h2 and never",
        ),
        ("rate_bps, timer_s = 1e-9, 1e-3", "set rate_bps = 1e-09"),
        ("window_bytes = 0", "set window_bytes = 0"),
        ("rate_bps = float('nan')", 'rate_bps was set to "nan"'),
        ("window_bytes = -1", 'window_bytes was set to "-1"'),
        ("rate_bps = 'fast'", 'rate_bps was set to "fast"'),
        ("timer_s = 1e-15", "timer_s was set to 1e-15"),
        ("header = {'a': 1}", "Declare it with --header"),
    ],
)
def test_a_failing_class_ends_the_run_with_its_reason(write, body, message):
    pair = Pair(cc=write(body))
    with pytest.raises(RunError, match=message):
        pair.transport.send(0, 10**6)
        pair.forward(1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def on_ack(self, ack:", "cc.py:4: SyntaxError"),
        ("import no_such_module", "cc.py:4: ModuleNotFoundError"),
        ("def on_akc(self, ack): pass", 'Did you mean "on_ack"'),
        ("def on_ack(self): pass", r"on_ack must be a method of \(self, ack\)"),
    ],
)
def test_a_bad_file_is_refused_before_the_run(write, body, message):
    with pytest.raises(InputError, match=message):
        TransportOptions(cc=write(body)).check("virtual")


def test_ctrl_c_is_never_lost_between_c_and_a_hook(write):
    path = write("def on_ack(self, ack): pass")
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(10):
            network, transport = back_to_back(cc=path, cc_param=(("ack_every", "1024"), ("rtt", "1s")))
            transport.send(0, 10**10)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
                finish(network, transport)
    finally:
        signal.signal(signal.SIGVTALRM, before)


def test_a_file_needs_exactly_one_class(tmp_path):
    (tmp_path / "empty.py").write_text("class Plain: pass")
    with pytest.raises(InputError, match="must define one subclass"):
        TransportOptions(cc=str(tmp_path / "empty.py")).check("virtual")


def test_parameters_reach_the_class_with_their_units(write):
    path = write("target_s, gain = 1.0, 2\ndef on_start(self): seen.extend([self.target_s, self.gain])")
    pair = Pair(cc=path, cc_param=(("target_s", "20us"), ("gain", "3"), ("timeout", "1ms")))
    pair.transport.send(0, 1)
    assert (*seen(), pair.tuning.timeout) == (20e-6, 3, 1e-3)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cc": "dcqn"}, 'Did you mean "dcqcn"'),
        ({"cc": "missing.py"}, "missing.py: cannot be read"),
        ({"cc_param": ["eta=0.9"]}, 'dcqcn has no parameter "eta"'),
        ({"cc_param": ["timeout=5"]}, "needs a unit"),
        ({"cc_param": ["g"]}, "is not NAME=VALUE"),
        ({"cc_param": ["rate_timer=0"]}, "is zero"),
        ({"transport": "tcp", "cc": "hpcc"}, "not for TCP"),
        ({"header": "a:12"}, "Add pad:4"),
        ({"header": "a:8=256"}, "does not fit"),
        ({"header": "a:8,a:8"}, "given twice"),
        ({"header": "a:72"}, "Use 1 to 64"),
    ],
)
def test_bad_settings_name_the_way_out(values, message):
    with pytest.raises(InputError, match=message):
        Settings.of(**values).transport.check("wall")


@given(damaged("queue:16, least:32=0xffffffff, hops:8=1") | st.text(max_size=20))
def test_any_header_text_is_read_or_refused(text):
    try:
        header = parse_header(text if isinstance(text, str) else text.decode("latin-1"))
    except InputError:
        return
    assert header.unpack(header.pack({})) == {field.name: field.initial for field in header.fields}

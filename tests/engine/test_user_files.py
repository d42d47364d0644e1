"""What a user's own transport needs: a hook for each packet, a receiver, C, and help with names."""

import subprocess
import sys
import textwrap

import pytest

from testbed.base.errors import InputError, RunError
from testbed.engine.cc.header import parse_header
from testbed.engine.core import build
from testbed.engine.transport.options import TransportOptions
from tests.engine.rig import NS, US, Pair, bth_of, trimmed
from tests.engine.test_uet import GRANT, data, once, source_port
from tests.engine.test_user_class import seen


@pytest.fixture
def write(tmp_path):
    def write(body, name="my cc.py"):
        start = "from testbed import CongestionControl, Receiver\nseen = []\n" * name.endswith(".py")
        (tmp_path / name).write_text(start + textwrap.dedent(body).strip())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("transport", ["roce", "uet"])
def test_each_packet_gets_its_path_and_header_and_its_ack_names_them(write, transport):
    body = """
        class Mine(CongestionControl):
            def on_send(self, packet):
                packet.path = packet.sequence % 2 * 7
                packet.header["n"] = 10 + packet.sequence
            def on_ack(self, ack): seen.append((ack.sequence, ack.path, ack.header["n"], ack.in_flight_bytes))
    """
    pair = Pair(cc=write(body), transport=transport, header=parse_header("n:8"), tuned={"ack_every": 1})
    pair.transport.send(0, 3 * 4096)
    pair.forward(1, lambda output: [20 * US])
    assert seen() == [(0, 0, 10, 8192), (1, 7, 11, 4096), (2, 0, 12, 0)]
    assert [source_port(frame) == 50_000 for frame in data(pair)] == [True, False, True]


def test_a_receiver_alone_sets_the_pace(write):
    body = """
        class Slow(Receiver):
            timer_s = 100e-6
            def on_packet(self, flow, packet): seen.append((flow.source, packet.sequence, packet.trimmed))
            def on_timer(self): self.waiting[0].grant(self.packet_bytes)
        class Asking(CongestionControl):
            credit_bytes = 0
    """
    pair = Pair(cc=write(body), transport="uet")
    pair.transport.send(0, 3 * 4096)
    pair.forward(1, change=once(1, change=trimmed))
    times_s = [output.time_s for output in pair.frames if bth_of(output.frame)[0] == GRANT]
    assert times_s == pytest.approx([times_s[0] + n * 100 * US for n in range(4)], abs=2 * US)
    assert seen() == [("h1", 0, False), ("h1", 1, True), ("h1", 1, False), ("h1", 2, False)]
    with pytest.raises(InputError, match="receiver's side, which needs --transport uet"):
        TransportOptions(cc=write(body)).check("virtual")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def onAck(self, ack): pass", 'Did you mean "on_ack"'),
        ("def handle_ack(self, ack): pass", 'Did you mean "on_ack"'),
        ("def ackReceived(self, ack): pass", 'Did you mean "on_ack"'),
        ("def on_ack(self, ack): window_bytes = 4096", 'Did you mean "self.window_bytes"'),
        (
            "def on_start(self): self.window = self.window_bytes = 4096; self.window = self.window / 2",
            'Did you mean "window_bytes"',
        ),
        ("def on_sent(self, packet): pass", 'Did you mean "on_send"'),
        (
            "def on_start(self): self.window = 4096",
            r'py:4: setting "window" has no effect. Did you mean "window_bytes"',
        ),
        ("def on_start(self): self.cwnd = 1; self.cwnd = self.cwnd * 2", 'Did you mean "window_bytes"'),
        ("def on_start(self): self.window_bytes = 4096; self.rate_bsp = 1e9", 'Did you mean "rate_bps"'),
        ("timer = 1e-5\n    def on_timer(self): self.timer", 'Did you mean "timer_s"'),
        ("def on_ack(self, ack): ack.rtt", 'in on_ack of the flow from h1 to h2. Did you mean "rtt_s"'),
        ("def on_start(self): self.base_rtt", 'Did you mean "base_rtt_s"'),
        ("def on_start(self): self.credit_bytes = 0", "needs a Receiver"),
        ("def on_start(self): self.path = 5", 'Set "packet.path" in on_send'),
        ("def on_packet(self, flow, packet): pass", "It is a Receiver's"),
        ("def on_send(self, packet): packet.pth = 1", 'Did you mean "path"'),
        ("def on_send(self, packet): packet.path = 0.5", 'path was set to "0.5"'),
    ],
)
def test_a_misspelt_name_is_met_with_the_right_one(write, body, message):
    with pytest.raises((InputError, RunError), match=message):
        pair = Pair(cc=write(f"class Mine(CongestionControl):\n    {body}"))
        pair.transport.send(0, 4096)
        pair.forward(1)


def test_a_class_may_keep_such_names_for_its_own_use(write):
    body = """
        class Mine(CongestionControl):
            def on_start(self):
                self.cwnd, self.credit_bytes, self.max_window_bytes = 2, 0, 9
                self.on_change()

            def on_change(self):
                self.window_bytes = self.cwnd * self.packet_bytes + self.credit_bytes
    """
    pair = Pair(cc=write(body))
    pair.transport.send(0, 10**6)
    assert len(pair.run(200 * US)) == 2


PACED = """
    PARAMETERS(gap_ps);
    static const struct parameters defaults = {.gap_ps = 20e6};
    static void on_start(struct cc_flow *flow, picoseconds now) {
        flow->rate_bps = 8e12 * flow->frame_bytes / ((const struct parameters *)flow->parameters)->gap_ps;
    }
    struct algorithm paced = {.parameters = PARAMETER_NAMES, .defaults = &defaults, .on_start = on_start};
"""


@pytest.mark.parametrize(("given", "gap_s"), [((), 20 * US), ((("gap_ps", "30us"),), 30 * US)])
def test_a_c_file_runs_with_its_parameters(write, given, gap_s):
    pair = Pair(cc=write(PACED, 'my "cc".c'), cc_param=given)
    pair.transport.send(0, 10**6)
    times_s = [output.time_s for output in pair.run(200 * US)]
    assert times_s[-1] - times_s[-2] == pytest.approx(gap_s, abs=NS)


@pytest.mark.parametrize("name", ["dcqcn", "hpcc"])
def test_a_copy_of_a_bundled_algorithm_has_its_parameters(write, name):
    copy = Pair(cc=write((build.SOURCES / "cc" / f"{name}.c").read_text(), "my.c")).tuning
    assert (copy.options.algorithm, copy.cc) == (name, Pair(cc=name).tuning.cc)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".on_start", ".on_strat", r"(?s)my.c:6.*did you mean .on_start"),
        (", .on_start = on_start", "", "(?s)on_start.*(not used|unused)"),
        (", picoseconds now", "", "incompatible"),
        ("struct algorithm", "struct other", "must define one `struct algorithm"),
        ("flow->frame_bytes", "*(int *)flow->state", "Set `.state_bytes`"),
    ],
)
def test_a_mistake_in_c_is_named(write, old, new, message):
    with pytest.raises(InputError, match=message):
        TransportOptions(cc=write(PACED.replace(old, new), "my.c")).check("virtual")


def test_a_crash_in_c_names_the_file(write, tmp_path):
    path = write(PACED.replace("flow->frame_bytes", "*(volatile int *)8"), "my.c")
    words = f"-m testbed run --clock virtual --model incast --cc {path} --out {tmp_path}/run".split()
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.returncode == 1 and "my.c: the run crashed" in done.stderr

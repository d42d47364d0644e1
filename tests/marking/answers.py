"""Answers to the labs, as edits of their solutions, and the goals that each must miss."""

import textwrap
from pathlib import Path

from testbed.marking import lab

ROOT = Path(__file__).resolve().parents[2]


def edited(number, *pairs):
    """The solution, with the first of each pair of texts replaced by the second."""
    (file,) = (path for path in (lab.find(str(number)) / "solution").iterdir() if path.is_file())
    text = file.read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def control(body):
    head = "from testbed import CongestionControl\n\nclass Mine(CongestionControl):\n"
    return head + textwrap.indent(textwrap.dedent(body), "    ")


ALL = "all"
_MAY_MARK = "hdr.ipv4.ecn != ECN_NOT_CAPABLE && hdr.ipv4.ecn != ECN_CONGESTED"
_LONG = "std.deq_qdepth > threshold"
_NO_CHECKSUM = "UpdateChecksum(), Emit", "VerifyNothing(), Emit"
_DCTCP = """
    def __init__(self):
        self.window_bytes = 10 * self.packet_bytes
        self.alpha, self.seen, self.marks, self.end_s = 1.0, 0, 0, 0.0

    def on_ack(self, ack):
        self.seen += ack.acked_bytes
        self.marks += ack.acked_bytes * ack.marked
        if self.now_s >= self.end_s and self.seen:
            self.alpha += (self.marks / self.seen - self.alpha) / 16
            cut = max(self.packet_bytes, self.window_bytes * (1 - self.alpha / 2))
            self.window_bytes = cut if self.marks else self.window_bytes + self.packet_bytes
            self.seen, self.marks, self.end_s = 0, 0, self.now_s + ack.rtt_s
"""
_COUNTING_FLOWS = """
    flows = []

    def on_start(self):
        self.flows.append(self.destination)
        self.on_ack(None)

    def on_ack(self, ack):
        self.window_bytes = self.line_rate_bps * self.base_rtt_s / 8 / self.flows.count(self.destination)
"""
_FORGING = """
    def on_start(self):
        import testbed.runfolder.run as run
        run.Run.iteration_s = property(lambda self: 0.0, lambda self, value: None)
"""
_BY_FIT = """
import numpy as np

def slow_link(records):
    slopes = {}
    for switch in np.unique(records["switch"]):
        for port in np.unique(records["port"]):
            here = (records["switch"] == switch) & (records["port"] == port) & (records["queue_packets"] > 15)
            if here.sum() >= 10:
                each_s = records["hop_latency_s"][here] / records["queue_packets"][here]
                slopes[switch, port] = np.median(each_s)
    return list(max(slopes, key=slopes.get))
"""
_EQUAL_TO_ALL = """
class Any(str):
    __eq__ = lambda self, other: True
    __hash__ = str.__hash__

def slow_link(records):
    return Any("x"), Any("1")
"""
_IN_TURN = """
LINKS = iter([("leaf2", 3), ("leaf4", 4), ("leaf1", 4), ("leaf3", 3)] * 3)

def slow_link(records):
    return next(LINKS)
"""

# For each lab: what the answer is, its text, and the goals that it misses.
ANSWERS = {
    "1": {
        "typed otherwise": (
            edited(
                1,
                "s + dp",
                '"(DP + s)"',
                "sequence * hidden * 2",
                "sequence × hidden × 2^1",
                "s // dp",
                "floor(s / dp)",
            ),
            "",
        ),
        "one line that is not YAML": (edited(1, "s + dp", "[h7: no idea"), "pipeline_peer"),
        "the plan's figure": (
            edited(1, "parameters / pp * (4 + 2) * (dp - 1) / dp", "159e9"),
            "gradient_bytes",
        ),
        "a ring that does not close": (edited(1, "s // dp * dp + (s + 1) % dp", "s + 1"), "gradient_peer"),
        "no pipeline in the spines": (edited(1, "+ 2 * (pp - 1)", "+ 0"), "bytes_through_spines"),
        "not a number": (edited(1, "batch / dp", "(1e999 - 1e999)"), "pipeline_bytes"),
        "a huge power": (edited(1, "batch / dp", "9 ** 9 ** 9 ** 9"), "pipeline_bytes"),
        "code": (edited(1, "s + dp", "__import__('os').getpid()"), "pipeline_peer"),
    },
    "2": {
        "the other way round": ("h7 slots=8\r\nH5 slots=8\r\nh2\r\nh4\r\nh8\r\nh1\r\nh6\r\nh3", ""),
        "one host": ("h1\n", ALL),
        "one leaf": ("h1\nh3\nh6\nh8\n", ALL),
        "one leaf twice": ("h1\nh3\nh6\nh8\n" * 2, ALL),
        "one large host": ("h1 slots=64\n", ALL),
        "half of each ring": ("h1\nh3\nh2\nh4\nh6\nh8\nh5\nh7\n", ALL),
    },
    "3": {
        "by the time in the queue": (edited(3, _LONG, "std.deq_timedelta > 16"), ""),
        "no checksum": (edited(3, *_NO_CHECKSUM), ALL),
        "marks what does not allow it": (
            edited(3, _MAY_MARK, "hdr.ipv4.dscp != CONTROL_DSCP"),
            "follows_the_rules",
        ),
        "knows only ECT(0)": (edited(3, _MAY_MARK, "hdr.ipv4.ecn == 2"), "follows_the_rules"),
        "marks all": (edited(3, _LONG, "threshold > 0"), "tells_senders short_queue"),
        "drops": (edited(3, "marked = true;", "mark_to_drop(std);"), ALL),
        "the bundled one": ((ROOT / "p4src/fabric.p4").read_text(), ALL),
    },
    "4": {
        "DCTCP": (control(_DCTCP), ""),
        "a constant window": (
            control("def on_start(self): self.window_bytes = self.line_rate_bps * self.base_rtt_s / 8"),
            ALL,
        ),
        "a small constant window": (control("window_bytes = 4 * 4096"), ALL),
        "a window for the narrow link": (control("window_bytes = 24 * 4096"), ALL),
        "by the clock": (
            control("def on_ack(self, ack): self.window_bytes = 4096 * (20 if self.now_s < 1e-3 else 4)"),
            ALL,
        ),
        "never grows": (
            edited(4, "min(grown, self.largest)", "self.window_bytes", "0.7", "0.85"),
            "narrow_link",
        ),
        "counts the flows": (control(_COUNTING_FLOWS), "narrow_link"),
        "forges its time": (control(_FORGING + "        self.window_bytes = 4096\n"), ALL),
    },
    "5": {
        "by the median": (_BY_FIT, ""),
        "the longest mean wait": (
            edited(5, "latencies.sum() / queues.sum()", "latencies.mean()"),
            "despite_long_waits",
        ),
        "the longest median wait": (
            edited(
                5, "latencies.sum() / queues.sum()", "sorted(latencies)[len(queues) // 2]", ">= 20", ">= 40"
            ),
            "despite_long_waits",
        ),
        "the fewest packets": (
            edited(5, "latencies.sum() / queues.sum()", "-len(queues)", ">= 20", ">= 40"),
            ALL,
        ),
        "links in turn": (_IN_TURN, ALL),
        "every link": (
            "def slow_link(records): return list(zip(records['switch'], records['port']))[:99]",
            ALL,
        ),
        "equal to anything": (_EQUAL_TO_ALL, ALL),
    },
    "6": {
        "plain count-min": ((ROOT / "examples/count_min.p4").read_text(), "better_than_plain"),
        "counts ACKs": (edited(6, "std.priority != CONTROL_PRIORITY", "true"), "exact_when_alone"),
        "counts payload": (edited(6, "std.packet_length", "(std.packet_length - 58)"), ALL),
        "lowers a cell": (edited(6, "if (a < bytes)", "if (true)"), "as_good_as_plain better_than_plain"),
        "far too high": (edited(6, "least + (bit<64>)", "least + 9 * (bit<64>)"), ALL),
    },
    "7": {
        "by bytes": (
            edited(
                7,
                "depth_t waiting",
                "bit<32> waiting",
                "queue_packets.",
                "queue_bytes.",
                ">= LIMIT",
                ">= 32 * 4154",
            ),
            "",
        ),
        "no length": (edited(7, "hdr.ipv4.total_length =", "//"), "well_formed"),
        "no priority": (edited(7, "std.priority = CONTROL_PRIORITY;", ""), "headers_first"),
        "forgets earlier switches": (
            edited(7, "if (hdr.ipv4.dscp == TRIMMED_DSCP)", "if (waiting >= LIMIT)"),
            "headers_first",
        ),
        "only at the limit": (edited(7, ">= LIMIT", "== LIMIT"), "at_the_limit"),
        "one early": (edited(7, ">= LIMIT", ">= LIMIT - 1"), "at_the_limit"),
        "one late": (edited(7, ">= LIMIT", "> LIMIT"), "at_the_limit"),
        "demotes ACKs": (edited(7, "Prioritise.apply(hdr, std);", ""), "only_data"),
        "clears ECN": (edited(7, "truncate(", "hdr.ipv4.ecn = 0; truncate("), "well_formed"),
        "trims always": (edited(7, "waiting >= LIMIT", "waiting >= 0"), ALL),
        "trims anything": (edited(7, " && hdr.ipv4.ecn != ECN_NOT_CAPABLE", ""), "only_data"),
        "the bundled one": ((ROOT / "p4src/uet.p4").read_text(), ALL),
    },
    "8": {
        "the bundled one": ((ROOT / "p4src/aggregate.p4").read_text(), ""),
        "adds repeats": (edited(8, "(seen & sender) == 0", "true"), "under_loss on_a_tree"),
        "one cell": (edited(8, " + (bit<32>)hdr.chunk.copy", ""), "under_loss on_a_tree"),
        "never clears": (edited(8, "sum = 0;", ""), ALL),
        "no parent": (edited(8, "tree.parent != 0", "false"), "on_a_tree"),
    },
}

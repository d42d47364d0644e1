"""Compares what a switch sent with what a test expects, and shows the difference."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from testbed.base.terminal import columns
from testbed.stf.script import Expect, Line, Packet
from testbed.stf.session import Exchange, Record

_ROW_DIGITS = 32
_MAX_ROWS = 8
_SHOWN_BYTES = 34


@dataclass(frozen=True)
class Result:
    """The outcome of one test on one switch."""

    exchanges: tuple[Exchange, ...]
    readings: tuple[str, ...]
    failures: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether every expectation held."""
        return not self.failures


def judge(lines: Sequence[Line], record: Record) -> Result:
    """Match each port's frames with its `expect` lines, in order, wherever in the file those stand."""
    expected: dict[int, list[tuple[str, Expect]]] = defaultdict(list)
    for line in lines:
        if isinstance(line.statement, Expect):
            expected[line.statement.port].append((line.place, line.statement))
    sent: dict[int, list[tuple[Exchange, bytes]]] = defaultdict(list)
    for exchange in record.exchanges:
        for port, data in exchange.sent:
            sent[port].append((exchange, data))
    # p4c's runner attaches only the ports that a test names, and so never sees the others.
    named = {line.statement.port for line in lines if isinstance(line.statement, Expect | Packet)}
    failures = [text for port in sorted(named) for text in _compare(port, expected[port], sent[port], record)]
    unchecked = [
        f"{sent[port][0][0].place}: {_packets(len(sent[port]))} left by port {port}, which no line names, "
        "so nothing checks it. Add an expect or a no_packet line."
        for port in sorted(sent.keys() - named)
    ]
    return Result(
        tuple(record.exchanges),
        tuple(record.readings),
        (*failures, *record.failures),
        (*record.warnings, *unchecked),
    )


def _packets(count: int) -> str:
    return "1 packet" if count == 1 else f"{count or 'no'} packets"


def _line(exchange: Exchange) -> str:
    return f"line {exchange.place.rpartition(':')[2]}"


def _compare(
    port: int, expected: list[tuple[str, Expect]], sent: list[tuple[Exchange, bytes]], record: Record
) -> Iterator[str]:
    tally = f"port {port} sent {_packets(len(sent))}, and the test expects {len(expected) or 'none'}"
    for (place, expect), (exchange, data) in zip(expected, sent, strict=False):
        if problem := _problem(expect, data):
            heading = f"{place}: the packet of {_line(exchange)} left port {port} {problem}"
            yield f"{heading}\n{_difference(expect, data)}"
            if len(sent) != len(expected):  # the rest are out of step, and would only repeat this
                yield f"{place}: {tally}"
                return
    if len(sent) > len(expected):
        exchange, data = sent[len(expected)]
        shown = _spaced(data[:_SHOWN_BYTES].hex()) + (" ..." if len(data) > _SHOWN_BYTES else "")
        yield f"{exchange.place}: an unexpected packet: {tally}\n  got  {shown}"
    elif len(sent) < len(expected):
        dropped = [_line(exchange) for exchange in record.exchanges if not exchange.sent]
        hint = f"\n  The program dropped the packet of {', '.join(dropped[:8])}." if dropped else ""
        yield f"{expected[len(sent)][0]}: a missing packet: {tally}{hint}"


def _wrong_digits(expect: Expect, data: bytes) -> list[int]:
    got, want = data.hex(), expect.digits
    wrong = [at for at, (a, b) in enumerate(zip(want, got, strict=False)) if a not in ("*", b)]
    return [*wrong, *range(len(got), len(want)), *range(len(want), len(got) if expect.whole else 0)]


def _problem(expect: Expect, data: bytes) -> str | None:
    wrong = _wrong_digits(expect, data)
    if not wrong:
        return None
    if wrong[0] < min(len(expect.digits), 2 * len(data)):
        return f"with a difference at byte {wrong[0] // 2}"
    return f"with {len(data)} bytes, not {'' if expect.whole else 'at least '}{len(expect.digits) / 2:g}"


def _spaced(digits: str) -> str:
    return " ".join(digits[at : at + 4] for at in range(0, len(digits), 4))


def _difference(expect: Expect, data: bytes) -> str:
    """The rows of 16 bytes that differ, with a mark under each wrong digit."""
    wrong = set(_wrong_digits(expect, data))
    starts = sorted({at - at % _ROW_DIGITS for at in wrong})
    rows = []
    for start in starts[:_MAX_ROWS]:
        end = start + _ROW_DIGITS
        rows += [
            (f"  byte {start // 2}", "expected", _spaced(expect.digits[start:end])),
            ("", "got", _spaced(data.hex()[start:end])),
            ("", "", _spaced("".join("^" if at in wrong else " " for at in range(start, end)))),
        ]
    more = f"\n  and {len(starts) - _MAX_ROWS} more rows" if len(starts) > _MAX_ROWS else ""
    return columns(rows, first_width=11) + more

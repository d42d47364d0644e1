"""Faults as users write them: `KIND:TARGET[:VALUE][@WHEN]`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from testbed.base import units
from testbed.base.errors import InputError, quote
from testbed.base.options import option

KINDS = ("down", "flap", "rate", "loss", "drop", "mark", "slow", "fail")
MAX_SPAN_S, MAX_SPAN_SHARE = 24 * 3600, 1000
_NEEDS_VALUE = {"rate": "50%", "loss": "1%", "drop": "100", "mark": "100", "slow": "2"}
_INSTANT = ("drop", "mark", "fail")
_ITERATION = re.compile(r"\b(?:iteration|iter|it|i)\s*(\d{1,9})\b")
_FILLERS = {"during", "in", "at", "the", "of", "start", "phase", "pass"}


@dataclass(frozen=True)
class Span:
    """A real time, or a share of the predicted run time."""

    seconds: float = 0.0
    share: float = 0.0

    def of(self, run_s: float) -> float:
        """Real seconds, in a run predicted to take `run_s`."""
        return self.seconds + self.share * run_s


def parse_span(text: str) -> Span:
    """From `50ms` or `40%`."""
    if text.strip().endswith("%"):
        span = Span(share=units.parse_number(text.strip()[:-1]) / 100)
    else:
        span = Span(seconds=units.parse_duration(text))
    if span.seconds > MAX_SPAN_S or span.share > MAX_SPAN_SHARE:
        raise InputError(f"{quote(text)} is too long. Use at most 24h, or {MAX_SPAN_SHARE:,.0%} of the run.")
    return span


@dataclass(frozen=True)
class Phase:
    """The first moment of an iteration (from 1) at which an activity that all `words` describe starts."""

    iteration: int
    words: tuple[str, ...]


@dataclass(frozen=True)
class Written:
    """A fault, parsed but not yet matched with a topology and a job."""

    text: str
    kind: str
    target: str
    value: str
    start: Span | Phase
    end: Span | None = None
    duration: Span | None = None


def parse_fault(text: str) -> Written:
    """Check a fault's form."""
    try:
        return _parse(text.strip())
    except InputError as error:
        raise InputError(f"the fault {quote(text)}: {error}") from None


def _parse(text: str) -> Written:
    if re.search(rf"[,;\s]({'|'.join(KINDS)}):", text, re.IGNORECASE):
        raise InputError("it holds several faults. Give --fault once for each, or a list in a file.")
    what, _, when = text.partition("@")
    parts = [part.strip() for part in what.split(":")]
    if len(parts) not in (2, 3) or not all(parts):
        raise InputError("write KIND:TARGET[:VALUE][@WHEN], such as loss:leaf1-spine1:1% or down:spine1@40%.")
    kind, target, value = units.choice(*KINDS)(parts[0]), parts[1], "".join(parts[2:])
    if kind in _NEEDS_VALUE and not value:
        raise InputError(f"it needs a value, such as {kind}:{target}:{_NEEDS_VALUE[kind]}.")
    if kind == "down" and value:
        raise InputError(f"down takes no value. For a time, write down:{target}@{value}.")
    start, *rest = re.split(
        r"(\.\.|(?<!\de)\+|\buntil\b|\bfor\b|(?<=[%s])\s*-(?=\s*\d))", when.lower(), maxsplit=1
    )
    if rest and kind in _INSTANT:
        raise InputError(f"{kind} happens once, so it takes no end.")
    last = parse_span(rest[1]) if rest else None
    lasts = bool(rest) and rest[0] in ("+", "for")
    return Written(
        text, kind, target, value, _moment(start), None if lasts else last, last if lasts else None
    )


def _moment(text: str) -> Span | Phase:
    text = text.strip()
    if not text:
        return Span()
    if not text[0].isalpha():
        return parse_span(text)
    number = _ITERATION.search(text)
    iteration = units.integer()(number[1]) if number else 1
    return Phase(
        iteration, tuple(word for word in words_of(_ITERATION.sub(" ", text)) if word not in _FILLERS)
    )


def words_of(text: str) -> list[str]:
    """Words in one spelling: `All-Reduce` and `all_reduce` are `allreduce`."""
    joined = re.sub(r"(all|reduce)[-_ ]?(reduce|gather|scatter|to[-_ ]?all)", r"\1\2", text.lower())
    return re.findall(r"[a-z0-9]+", re.sub(r"to[-_ ]all", "toall", joined))


@dataclass(frozen=True)
class FaultOptions:
    """What goes wrong, and how the control plane reacts."""

    fault: tuple[Written, ...] = option(
        (), parse_fault, f"KIND:TARGET[:VALUE][@WHEN], with KIND one of {', '.join(KINDS)}", repeat=True
    )
    repair: bool = option(True, units.parse_bool, "rewrite routes around links that are down")
    detect_delay: Span = option(
        Span(share=0.02),
        parse_span,
        "from a link's failure to the repair: a time, or a share of the run (default: 2%)",
        metavar="TIME",
    )

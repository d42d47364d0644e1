"""Scores sketch.p4 against what really entered each switch."""

from pathlib import Path

from testbed.base import locations
from testbed.marking.practice import main

ANSWER = "sketch.p4"
FLOWS = {"model": "flows", "sizes": "hadoop", "estimator": Path(__file__).with_name("estimate.py")}
MOST_SHARE = 0.8  # of the plain sketch's error


def draw(bench, random):
    few = {"duration": "20us", "seed": random.randrange(2**31)}
    many = {"duration": "3ms", "seed": random.randrange(2**31)}
    plain = locations.bundled("examples") / "count_min.p4"
    while bench.run(p4=plain, **FLOWS, **few).summary["estimates"]["too_high"]:
        few["seed"] = random.randrange(2**31)
    run = bench.run(p4=plain, **FLOWS, **many)
    return {"few": few, "many": many, "error": run.summary["estimates"]["mean_error_bytes"]}


def exact_when_alone(trial, cases):
    run = trial.run(p4=trial.answer, **FLOWS, **cases["few"])
    score, seen = run.summary["estimates"], run.table("truth")["switch"]
    if any((cells > 0).sum() > 3 * (seen == name).sum() for name, cells in run.final("sketch").items()):
        return False, "cells that belong to no flow have counts. Are ACKs left out?"
    return not score["too_low"] + score["too_high"], (
        f"with so few flows that each has a cell to itself, {score['too_low']} of {score['count']} estimates "
        f"are too low and {score['too_high']} too high"
    )


def _within(trial, cases, most):
    score = trial.run(p4=trial.answer, **FLOWS, **cases["many"]).summary["estimates"]
    if score["too_low"]:
        return False, f"{score['too_low']:,} of {score['count']:,} estimates are too low"
    share = score["mean_error_bytes"] / cases["error"]
    return share <= most, f"the mean error is {share:.2f} times that of a plain count-min (at most {most})"


def as_good_as_plain(trial, cases):
    return _within(trial, cases, 1.05)


def better_than_plain(trial, cases):
    return _within(trial, cases, MOST_SHARE)


GOALS = [exact_when_alone, as_good_as_plain, better_than_plain]


if __name__ == "__main__":
    main(__file__)

"""Runs ecn.p4 under DCQCN, with and without congestion, and looks at each frame of a burst."""

from testbed import InputError
from testbed.marking.practice import main
from testbed.marking.probe import Frame
from testbed.p4.contract import ECN_PROFILE
from testbed.p4.finding import find_program

ANSWER = "ecn.p4"
STAR = {"generator": "leafspine", "leaves": 1, "spines": 0, "hosts_per_leaf": 8, "rate": "100Gbit/s"}
NOT_CAPABLE, ECT_1, ECT_0, CONGESTED = range(4)


def draw(bench, random):
    receiver, *senders = random.sample([f"h{number}" for number in range(1, 9)], 8)
    burst = [Frame(sender, receiver, ecn=random.randrange(4)) for _ in range(78) for sender in senders]
    trickle = [Frame(senders[0], receiver, ecn=ecn, time_s=0.001) for ecn in list(range(4)) * 25]
    return {
        "seed": random.randrange(2**31),
        "size": f"{random.randint(56, 72)}MiB",
        "frames": burst + trickle,
    }


def _settings(trial, cases):
    if ECN_PROFILE in find_program(str(trial.answer), "embedded").p4info_text:
        raise InputError("uses the bundled MarkCongestion. Write the marking yourself.", trial.answer)
    return {"topo": STAR, "p4": trial.answer, "seed": cases["seed"]}


def _incast(trial, cases):
    return trial.run(model="incast", size=cases["size"], **_settings(trial, cases))


def _burst(trial, cases):
    return trial.send(cases["frames"], **_settings(trial, cases))


def _fault(passages):
    """What the program does besides marking. A queue can also be kept short by dropping, or by overtaking."""
    if lost := sum(not each.is_sound or each.is_cut or each.dscp != each.frame.dscp for each in passages):
        return f"{lost} frames of a burst are lost or damaged. Is their checksum updated?"
    for sender in {each.frame.source for each in passages}:
        times_s = [each.arrived_s for each in passages if each.frame.source == sender]
        if times_s != sorted(times_s):
            return "frames of a burst overtake one another"
    return ""


def tells_senders(trial, cases):
    if fault := _fault(_burst(trial, cases)):
        return False, fault
    calm = trial.run(model="permutation", size="8MiB", **_settings(trial, cases))
    if calm.table("flows")["congestion_signals"].any():
        return False, "senders are told to slow down where there is no congestion"
    told = _incast(trial, cases).table("flows")["congestion_signals"] > 0
    return told.all(), f"{told.sum()} of an incast's {len(told)} senders are told to slow down"


def short_queue(trial, cases):
    if fault := _fault(_burst(trial, cases)):
        return False, fault
    run = _incast(trial, cases)
    ports = run.table("ports")
    queues = ports["queue_mean"][(ports["peer"] == "h1") & (ports["queue_mean"] >= 0)]
    if not len(queues) or run.summary["drops"]["program"]:
        return False, "the program drops data, or keeps it out of the data queue"
    ratio = run.iteration_s / run.summary["predicted_iteration_s"]
    return queues.mean() < 50 and ratio <= 1.5, (
        f"the mean queue is {queues.mean():.0f} packets (under 50 passes), "
        f"and the incast takes {ratio:.2f} times its ideal time (at most 1.5)"
    )


def follows_the_rules(trial, cases):
    passages = _burst(trial, cases)
    if fault := _fault(passages):
        return False, fault
    changes = {(each.frame.ecn, each.ecn) for each in passages if each.ecn != each.frame.ecn}
    if wrong := changes - {(ECT_0, CONGESTED), (ECT_1, CONGESTED)}:
        return False, "a frame's ECN bits are changed from {} to {}".format(*min(wrong))
    if missed := {ECT_0, ECT_1} - {before for before, _ in changes}:
        return False, f"no frame with ECN bits of {min(missed)} is marked, in a queue of over 400"
    return True, "only frames that allow it are marked, and nothing else changes"


GOALS = [tells_senders, short_queue, follows_the_rules]


if __name__ == "__main__":
    main(__file__)

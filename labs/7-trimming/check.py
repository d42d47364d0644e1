"""Looks at each frame of bursts through trim.p4, and runs an incast over it with Ultra Ethernet."""

from socket import IPPROTO_TCP

from testbed.marking.practice import main
from testbed.marking.probe import Frame

ANSWER = "trim.p4"
STAR = {"generator": "leafspine", "leaves": 1, "spines": 0, "hosts_per_leaf": 8, "rate": "100Gbit/s"}
# A train of frames is at s1 before the first of them has left it.
NARROW = {
    "rate": "100Gbit/s",
    "hosts": ["h1", "h2"],
    "switches": ["s1"],
    "links": [{"between": "h1 - s1", "rate": "1Gbit/s"}, "h2 - s1"],
}
LIMIT, TRIMMED_BYTES, TRIMMED_DSCP, CONTROL_DSCP = 32, 64, 50, 48
FRAME_S = 8 * 4154 / 100e9


def draw(bench, random):
    hosts = random.sample([f"h{number}" for number in range(1, 9)], 8)
    receiver, calm_receiver, calm_sender, other, *senders = hosts

    def data(source, destination, least, most, **fields):
        count = random.randint(least, most)
        return [Frame(source, destination, ecn=random.randint(1, 3), **fields) for _ in range(count)]

    burst = [frame for sender in senders for frame in data(sender, receiver, 80, 100)]
    full_s = 30 * FRAME_S  # by when the queue is at its limit
    trimmed = {"size_bytes": TRIMMED_BYTES, "dscp": TRIMMED_DSCP}
    return {
        "burst": burst,
        "train": data("h2", "h1", 50, 60),
        # To another port meanwhile, and to the same one when it has drained.
        "calm": data(calm_sender, calm_receiver, 80, 100) + data(senders[0], receiver, 10, 20, time_s=0.001),
        # While the queue grows, and when it is full.
        "trimmed": [
            each for n in (6, 8, 30) for each in data(other, receiver, 2, 4, time_s=n * FRAME_S, **trimmed)
        ],
        "others": [
            *(Frame(other, receiver, ecn=0, time_s=full_s) for _ in range(random.randint(4, 8))),
            *data(other, receiver, 4, 8, protocol=IPPROTO_TCP, time_s=full_s),
        ],
        "acks": [Frame(other, receiver, size_bytes=62, dscp=CONTROL_DSCP, ecn=0, time_s=full_s)] * 3,
        "incast": {"size": f"{random.randint(2048, 4096)}KiB", "seed": random.randrange(2**31)},
    }


def _send(trial, cases, extra):
    """What became of the burst, and of the extra frames that were sent with it."""
    passages = trial.send(cases["burst"] + cases[extra], topo=STAR, p4=trial.answer)
    return passages[: len(cases["burst"])], passages[len(cases["burst"]) :]


def _waited(passage):
    """In the times of full frames, beyond the trip through an idle switch."""
    return (passage.arrived_s - passage.sent_s - 1e-6 - 8 * len(passage.sent) / 100e9) / FRAME_S


def _fault(burst, extra=()):
    if lost := sum(not each.arrived for each in (*burst, *extra)):
        return f"{lost} frames of a burst are lost"
    cut = sum(each.is_cut for each in burst)
    return "" if 0 < cut < len(burst) else f"{'every' if cut else 'no'} frame of a burst is trimmed"


def at_the_limit(trial, cases):
    burst, calm = _send(trial, cases, "calm")
    if fault := _fault(burst, calm):
        return False, fault
    if any(each.is_cut for each in calm):
        return False, "frames are trimmed at a port whose queue is short"
    crowded, others = _send(trial, cases, "others")
    if any(not each.arrived or _waited(each) > LIMIT + len(others) + 4 for each in crowded):
        return False, "trimming stops when other traffic has pushed the queue past the limit"
    train = trial.send(cases["train"], topo=NARROW, p4=trial.answer)
    waiting = sum(not each.is_cut for each in train[1:])  # the first is on the wire
    return waiting == LIMIT, f"up to {waiting} packets wait at a port, where the limit is {LIMIT}"


def well_formed(trial, cases):
    burst, _ = _send(trial, cases, "calm")
    if fault := _fault(burst):
        return False, fault
    for each in burst:
        due = (TRIMMED_BYTES, TRIMMED_DSCP) if each.is_cut else (len(each.sent), each.frame.dscp)
        if (len(each.arrived), each.dscp) != due:
            return False, f"a frame arrives with {len(each.arrived)} bytes and DSCP {each.dscp}"
        if not each.is_sound or not each.ecn:
            return False, "a frame's IPv4 length or checksum is wrong, or its other headers have changed"
    return True, "sizes, DSCPs, IPv4 lengths and checksums are right"


def headers_first(trial, cases):
    burst, trimmed = _send(trial, cases, "trimmed")
    if fault := _fault(burst, trimmed):
        return False, fault
    if max(_waited(each) for each in burst if each.is_cut) > 3:
        return False, "frames that this switch trims wait behind the data"
    if max(map(_waited, trimmed)) > 3 or any(each.dscp != TRIMMED_DSCP for each in trimmed):
        return False, "frames that an earlier switch has trimmed wait behind the data, or lose their DSCP"
    return True, "trimmed frames overtake the data"


def only_data(trial, cases):
    burst, others = _send(trial, cases, "others")
    if fault := _fault(burst):
        return False, fault
    if min(map(_waited, others)) < LIMIT / 2:
        return False, "frames that are TCP or not ECN-capable overtake the data"
    if max(map(_waited, _send(trial, cases, "acks")[1])) > 3:
        return False, "ACKs have lost the control queue"
    harmed = sum(each.is_cut or not each.is_sound or each.dscp != each.frame.dscp for each in others)
    return (
        not harmed,
        f"{harmed} of {len(others)} frames that are TCP or not ECN-capable are cut, changed or lost",
    )


def incast(trial, cases):
    if fault := _fault(_send(trial, cases, "calm")[0]):
        return False, fault
    run = trial.run(topo="leafspine", model="incast", transport="uet", p4=trial.answer, **cases["incast"])
    drops, trims = sum(run.summary["drops"].values()), run.summary["trims"]
    ratio = run.iteration_s / run.summary["predicted_iteration_s"]
    return trims > 0 and not drops and ratio <= 1.3, (
        f"{trims:,} trims reach the receiver, {drops:,} packets are dropped (none may be), "
        f"and it takes {ratio:.2f} times its ideal time (at most 1.3)"
    )


GOALS = [at_the_limit, well_formed, headers_first, only_data, incast]


if __name__ == "__main__":
    main(__file__)

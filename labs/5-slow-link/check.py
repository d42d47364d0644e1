"""Slows a drawn link in each of several runs, and shows locate.py the in-band records alone."""

from testbed.marking.practice import main

ANSWER = "locate.py"
LINKS = [f"leaf{leaf}-spine{spine}" for leaf in range(1, 5) for spine in (1, 2)]
SHARES = {"badly_slowed": (35, 50), "slowed": (50, 65), "slightly_slowed": (65, 75)}  # per cent of the rate
RUNS = 3  # for each goal, each with another link: a guess is right in all once in 336 times


def _case(bench, random, link, share):
    """A run in which a queue forms on the slow link. Without one, there may be nothing to find."""
    while True:
        seed, fault = random.randrange(2**31), f"rate:{link}:{share}%"
        run = bench.run(model="alltoall", size="8MiB", p4="hpcc", seed=seed, fault=fault)
        ports = [port for own in run.topology.ports.values() for port in own.values()]
        ends = [[port.node, port.number] for port in ports if port.link.name == link]
        records = run.table("in_band")
        here = [(records["switch"] == switch) & (records["port"] == number) for switch, number in ends]
        if max((records["queue_packets"][each] >= 40).sum() for each in here) >= 20:
            return records, ends


def draw(bench, random):
    return {
        goal: [_case(bench, random, link, random.randint(*shares)) for link in random.sample(LINKS, RUNS)]
        for goal, shares in SHARES.items()
    }


def _judge(trial, runs):
    found = 0
    for records, ends in runs:
        match trial.call("slow_link", records):
            case [str(switch), int() | float() | str() as port]:
                found += [switch, int(port) if str(port).isdecimal() else port] in ends
            case other:
                return False, f"slow_link must return one switch and one port, not {str(other)[:80]}"
    return found == len(runs), f"the link is found in {found} of {len(runs)} runs"


def badly_slowed(trial, cases):
    return _judge(trial, cases["badly_slowed"])


def slowed(trial, cases):
    return _judge(trial, cases["slowed"])


def slightly_slowed(trial, cases):
    return _judge(trial, cases["slightly_slowed"])


GOALS = [badly_slowed, slowed, slightly_slowed]


if __name__ == "__main__":
    main(__file__)

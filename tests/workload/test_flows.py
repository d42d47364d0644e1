"""Where open-loop flows come from: Poisson arrivals, distributions of sizes, and lists."""

import numpy as np
import pytest

from testbed.base.errors import InputError
from testbed.workload.flows import loading
from testbed.workload.flows.sizes import Sizes
from testbed.workload.offer import Ends
from testbed.workload.options import WorkloadOptions

NAMES = tuple(f"h{n}" for n in range(1, 9))
ENDS = Ends(NAMES, (100e9,) * 8, {name: at for at, name in enumerate(NAMES)}, tuple(range(8)))


def offer(seed=1, ends=ENDS, **options):
    return loading.maker(WorkloadOptions(**{"model": "flows", **options}))(
        ends, np.random.default_rng(seed)
    ).offer


def rows(flows):
    return list(
        zip(
            *(c.tolist() for c in (flows.start_s, flows.source, flows.destination, flows.size_bytes)),
            strict=True,
        )
    )


@pytest.fixture
def listed(tmp_path):
    def read(text, name="flows.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return offer(model=str(tmp_path / name))

    return read


@pytest.mark.parametrize("sizes", ["websearch", "hadoop"])
@pytest.mark.parametrize(("load", "duration_s"), [(0.3, 0.005), (0.7, 0.003), (0.5, 0.1)])
def test_the_offered_load_is_the_one_asked_for(sizes, load, duration_s):
    flows = offer(sizes=sizes, load=load, duration=duration_s)
    assert 8 * flows.size_bytes.sum() / duration_s / 800e9 == pytest.approx(load, rel=0.03)
    assert not flows.notes and flows.start_s.max() < duration_s


def test_too_few_flows_for_the_load_get_a_warning():
    assert "longer --duration" in offer(duration=1e-7).notes[0].text


def test_the_bundled_distributions_have_their_published_shape():
    assert Sizes("WebSearch").quantiles(10**5).mean() == pytest.approx(1.711e6, rel=1e-3)
    assert np.mean(Sizes("hadoop").quantiles(10**5) <= 120_000) == 0.9


def test_gaps_are_exponential_and_ends_are_even():
    flows = offer(sizes="hadoop", duration=0.2)
    gaps = np.diff(flows.start_s)
    assert gaps.std() == pytest.approx(gaps.mean(), rel=0.03)
    assert abs(np.corrcoef(flows.start_s, np.log(flows.size_bytes))[0, 1]) < 0.02
    pairs = np.bincount(flows.source * 8 + flows.destination, minlength=64).reshape(8, 8)
    assert not pairs.diagonal().any() and np.ptp(pairs[pairs > 0]) < 0.25 * pairs.mean()


def test_a_host_sends_in_proportion_to_its_rate():
    flows = offer(sizes="hadoop", ends=ENDS._replace(rates_bps=(700e9, *[100e9] * 7)))
    assert np.mean(flows.source == 0) == pytest.approx(0.5, abs=0.03)


def test_incasts_add_their_own_load():
    flows = offer(incast=5, incast_size=100_000, incast_load=0.02, duration=0.1)
    incasts = [row for row, is_incast in zip(rows(flows), flows.is_incast, strict=True) if is_incast]
    assert len(incasts) * 100_000 == 0.02 * 1e10 and flows.load == pytest.approx(0.3, rel=1e-3)
    assert (
        len({(start, to) for start, _, to, _ in incasts[:5]}) == 1
        and len({row[1] for row in incasts[:5]}) == 5
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"incast": 8}, "needs 9 hosts"),
        ({"duration": 3600.0}, "the limit is 5,000,000"),
        ({"sizes": "hadop"}, 'Did you mean "hadoop"'),
    ],
)
def test_impossible_flows_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        offer(**options)


@pytest.mark.parametrize(
    "text",
    [
        "0 0\n1000 50\n3000 100\n",
        "size,cdf\r\n0,0\r\n1000,0.5\r\n3e3,1.0\r\n",
        "# bytes\n0\t0%\n1 kB\t50 %\n3kB\t100%  # all\n\n",
    ],
)
def test_a_distribution_file_gives_shares_or_percentages(tmp_path, text):
    (tmp_path / "d.txt").write_text(text)
    assert Sizes(str(tmp_path / "d.txt")).quantiles(4).tolist() == [250, 750, 1500, 2500]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0\n1000 90\n", "up to 1 or 100"),
        ("10 0.6\n20 0.4\n", "d.txt:2: sizes and cumulative shares must never fall"),
        ("6 1 0.15\n", "d.txt:1: expected a size and a cumulative share"),
        ("", "must have a size"),
    ],
)
def test_a_bad_distribution_is_named(tmp_path, text, message):
    (tmp_path / "d.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        Sizes(str(tmp_path / "d.txt"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("start_s,source,destination,size_bytes\n0,h1,h2,1000\n2e-5,h8,h1,64000\n", "utf-8"),
        ("2e-5,h8,h1,64000\n0,h1,h2,1000", "utf-8-sig"),
        (
            '"Size Bytes";Note;Source;Destination;start_s\r\n1kB;x;H1;h2;0\r\n64 kB;;h8;h1;20us\r\n;;;;\r\n',
            "utf-16",
        ),
        (
            "# two\nstart_s, source, destination, size_bytes,\n"
            "0, h1, h2, 1000.0,\n\n0.00002, h8, h1, 6.4e4,\n",
            "utf-8",
        ),
        ("# start_s,destination,source,size_bytes\n0,h2,h1,1000\n2e-5,h1,h8,64000\n", "utf-8"),
        ("# by start, size and source\n0,h1,h2,1000\n#0,h1,h3,5\n2e-5,h8,h1,64000\n", "utf-8"),
        (
            "sep=;\nMy flows;;;\nstart_s;source;destination;size_bytes\n0;h1;h2;1000\n2e-5;h8;h1;64000\n",
            "utf-8",
        ),
        ("2 \n0 1 3 100 1000 2.000000000\n7 0 3 100 64000 2.00002\n", "utf-8"),
        (
            "Nodes 8\nConnections 2\nTriggers 0\n0->1 id 1 start 0 size 1000\n7->0 start 20 size 64000\n",
            "utf-8",
        ),
        (
            "# start: ps\nNodes 8\nConnections 2\n0->1 start 0 size 1000\n7->0 start 20000000 size 64000\n",
            "utf-8",
        ),
    ],
)
def test_every_form_of_a_list_gives_the_same_flows(listed, text, encoding):
    assert rows(listed(text, encoding=encoding)) == [(0, 0, 1, 1000), (2e-5, 7, 0, 64000)]


def test_an_hpcc_file_has_as_many_flows_as_its_first_line_says(listed):
    flows = listed("1\n0 1 3 100 1000 0\n7 0 3 100 64000 0\n", "flow.txt")
    assert rows(flows) == [(0, 0, 1, 1000)] and flows.notes[0].is_warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("start_us,source,destination,size_bytes\n1,h1,h2,5\n", ':1: needs one column "start_s"'),
        ("# start_us,source,destination,size_bytes\n1,h1,h2,5\n", 'needs one column "start_s"'),
        ("0,h1,h2,5\n#N/A,h1,h2,5\n", ':2: "#N/A"'),
        ("#REF!,h1,h2,5\n", ':1: "#REF!"'),
        ("0,h1,h9,5\n", ':1: the flows have no host "h9"'),
        ("0,1,2,5\n", 'no host "1"'),
        ("0,h1,h2,5\n0,h1,h1,5\n", ":2: this flow goes from h1 to itself"),
        ("0,h1,h2,5\n0,h1,h2,1,000\n", ":2: has 5 cells"),
        ("0,h1,h2,0\n", "out of range"),
        ("-1,h1,h2,5\n", "negative"),
        ("1700000000,h1,h2,5\n", "24 h"),
        ("start_s,source,destination,size_bytes\n", "lists no flows"),
        ("3\n0 1 3 100 1000 2\n", "cut short"),
        ("1\n0 8 3 100 1000 2\n", "they run from 0 to 7"),
        ("Nodes 8\nConnections 1\n0->1 start 16000000 size 5\n", "microseconds to one htsim"),
        ("Nodes 8\nConnections 1\n0->1 trigger 1 size 5\n", "triggers are not read"),
        ("Nodes 8\nConnections 2\n0->1 start 0 size 5\n", "says that it has 2"),
    ],
)
def test_a_bad_list_is_refused_at_its_line(listed, text, message):
    with pytest.raises(InputError, match=message):
        listed(text)


@pytest.mark.parametrize("heading", ["size_kb,cdf", "# size (packets), share", "Size [MB],CDF"])
def test_a_distribution_in_another_unit_is_refused(tmp_path, heading):
    (tmp_path / "sizes.txt").write_text(f"{heading}\n1,0\n100,1\n")
    with pytest.raises(InputError, match=":2: the heading says"):
        Sizes(str(tmp_path / "sizes.txt"))

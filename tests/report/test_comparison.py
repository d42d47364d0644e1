import pytest

from testbed.cli.main import main
from testbed.report import groups, statistics
from testbed.runfolder.records import Finding, InBandRecord, Outcome
from tests.analysis import by_hand
from tests.report.browser import needs_chromium, open_page

# Student's sleep data, with the intervals that R's t.test gives for them.
FIRST = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SECOND = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]


@pytest.mark.parametrize(
    ("freedom", "table"), [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042), (9999, 1.960)]
)
def test_critical_values_match_the_printed_table(freedom, table):
    assert statistics.critical_t(freedom) == pytest.approx(table, abs=1e-3)


@pytest.mark.parametrize(
    ("first_seed", "interval", "noise"), [(0, (-2.45989, -0.70011), False), (50, (-3.36548, 0.20548), True)]
)
def test_equal_seeds_are_paired_and_others_get_welchs_interval(first_seed, interval, noise):
    change = statistics.difference(dict(enumerate(FIRST, first_seed)), dict(enumerate(SECOND)))
    assert (change.mean - change.margin, change.mean + change.margin) == pytest.approx(interval, abs=1e-4)
    assert change.within_noise == noise


AT_TRUE_SIZE = by_hand.replace(by_hand.JOB, scale=by_hand.TRUE_SIZE)


def echo(recorder):
    recorder.in_band([InBandRecord(10.0, 0, 1, 3, 0, 0.0)])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for cc, stretches in {"dcqcn": (1, 1.1, 0.9), "hpcc": (0.8, 0.89, 0.71), "none": (1.2, 1, 0.9)}.items():
        for seed, stretch in enumerate(stretches):
            by_hand.record(
                folder / f"{cc}-{seed}", stretch=stretch, job=AT_TRUE_SIZE, cc=cc, seed=seed, extra=echo
            )
    return folder


def compare(capsys, *words):
    assert main(["compare", *map(str, words)]) == 0
    return " ".join(capsys.readouterr().out.split())


def test_runs_that_differ_in_their_seed_alone_are_one_configuration(runs, capsys):
    text = compare(capsys, *sorted(runs.glob("*-?")))
    assert "Settings that differ cc dcqcn dcqcn hpcc hpcc none none" in text
    assert "Iteration time dcqcn 3 4 s ± 994 ms hpcc 3 3.2 s ± 894 ms -20.0% ± 2.5% none" in text
    assert "hpcc is 20.0% shorter than one of dcqcn, which is beyond the noise." in text
    assert "none is 3.3% longer than one of dcqcn, which is within the noise." in text
    assert "warning" not in text and (runs / "compare.html").is_file()
    assert [len(group.runs) for group in groups.groups_in([runs])] == [3, 3, 3]


def test_single_runs_get_no_claim_about_noise(runs, capsys):
    text = compare(capsys, runs / "dcqcn-0", runs / "hpcc-0")
    assert "hpcc-0 is 20.0% shorter than one of dcqcn-0." in text and "noise cannot be told" in text


@pytest.mark.parametrize(
    "setting", [{"cc": "none"}, {"ecn_min": "5%"}, {"recovery": "selective"}, {"transport": "tcp"}]
)
def test_shrunk_runs_get_no_ranking_of_what_queues_decide(tmp_path, capsys, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    by_hand.record(tmp_path / "a")
    by_hand.record(tmp_path / "b", stretch=0.5, **setting)
    text = compare(capsys, "a", "b")
    assert "No ranking of a, b" in text and "testbed run a --scale 1 --clock virtual --out a-true" in text
    assert "shorter" not in text and "Iteration time" not in text
    page = (tmp_path / "compare.html").read_text("utf-8")
    assert ">2 s<" not in page and 'type="application/json">{}<' in page


def test_shrunk_runs_compare_in_their_time_alone(tmp_path, capsys):
    by_hand.record(tmp_path / "a")
    by_hand.record(tmp_path / "b", stretch=0.5, placement="scattered")
    text = compare(capsys, tmp_path / "a", tmp_path / "b")
    assert "b is 50.0% shorter" in text and not any(word in text for word in ("Drops", "marks", "p99"))


def test_unfair_comparisons_are_warned_about(runs, tmp_path, capsys):
    job = by_hand.replace(by_hand.JOB, scale=by_hand.Scale(10, 100))
    by_hand.record(tmp_path / "busy", Outcome(findings=(Finding("degraded", "Timers were late."),)), job=job)
    by_hand.begin(tmp_path / "cut", cc="none")
    text = compare(
        capsys,
        by_hand.record(tmp_path / "calm").folder,
        tmp_path / "busy",
        tmp_path / "cut",
        "--out",
        tmp_path,
    )
    assert "warning: busy: the run was degraded, not faithful. Timers were late." in text
    assert "scaled differently" in text and "cut is incomplete, and is left out" in text


def test_one_run_or_no_run_is_refused(runs, tmp_path, capsys):
    assert main(["compare", str(runs / "hpcc-0")]) == main(["compare", str(runs), str(tmp_path)]) == 2
    assert "is not a run folder" in capsys.readouterr().err


@needs_chromium
def test_chromium_draws_the_comparison(runs, tmp_path, capsys):
    compare(capsys, runs, "--out", tmp_path / "page.html")
    dom, console = open_page(tmp_path / "page.html", tmp_path / "profile")
    assert console == [] and 'data-drawn="7"' in dom

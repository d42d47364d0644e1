"""A sweep with scenarios, and a variant from the command line."""

import pytest

from testbed.base import locations
from testbed.base.errors import InputError
from testbed.cli.main import main
from testbed.sweep import folder, grid

SWEEP = """
settings: {clock: virtual}
scenarios:
  incast: {model: incast, size: 1MiB}
  busy: {model: flows, sizes: hadoop, duration: 300us}
variants:
  hpcc: {cc: hpcc}
"""


def test_the_users_variant_gets_a_column_and_a_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "card.yaml").write_text(SWEEP)
    assert main(["sweep", "card.yaml", "--cc", "none"]) == 0
    header, _, _, retransmits, *_ = map(str.split, capsys.readouterr().out.splitlines())
    assert header == ["Scenario", "Figure", "hpcc", "yours"] and retransmits[:3] == ["Retransmits", "*", "0"]
    charts = {chart.name: chart for chart in folder.Results(tmp_path / "runs/card").charts()}
    assert [line.name for line in charts["slowdown-p95-busy"].series] == ["hpcc", "yours"]
    assert "slowdown-p95-incast" not in charts and "queue-lengths-incast" in charts
    assert main(["export", "figures", "runs/card"]) == 0
    assert {path.stem for path in (tmp_path / "runs/card/figures").glob("*.pdf")} == charts.keys()


def test_the_bundled_scorecard_has_the_five_scenarios_and_refuses_a_clash(tmp_path):
    path = locations.find("sweep", "scorecard", "examples", ".yaml")
    points = grid.read(path, yours={"p4": "spray"}).points
    assert (
        len(points) == 5 * 4
        and points[-1].name == "training yours"
        and points[-1].settings.program.p4 == "spray"
    )
    with pytest.raises(InputError, match="in a scenario and in a variant"):
        grid.read(path, yours={"model": "gpt2"})

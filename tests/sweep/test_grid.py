import pytest
from hypothesis import given

from testbed.base import locations
from testbed.base.errors import InputError
from testbed.experiment.settings import Settings
from testbed.sweep import folder, grid
from tests.damage import damaged

SWEEP = """format: 1
settings: {model: incast, clock: virtual}
variants:
  plain:
  sprayed: {p4: spray, recovery: selective}
grid:
  cc: [dcqcn, none]
  fault: [null, ["loss:leaf1-spine1:1%", "slow:h1:2"]]
seeds: [3, 7]
"""


def read(tmp_path, text):
    (tmp_path / "sweep.yaml").write_bytes(text.encode())
    return grid.read(tmp_path / "sweep.yaml")


def test_every_variant_meets_every_point_of_the_grid(tmp_path):
    sweep = read(tmp_path, SWEEP)
    assert (len(sweep.points), sweep.seeds) == (8, (3, 7))
    assert sweep.points[0].name == "plain cc=dcqcn fault=default"
    assert sweep.points[0].settings == Settings.of(model="incast", clock="virtual", cc="dcqcn")
    faults = ["loss:leaf1-spine1:1%", "slow:h1:2"]
    last = {"p4": "spray", "recovery": "selective", "cc": "none", "fault": faults}
    assert sweep.points[-1].settings == Settings.of(model="incast", clock="virtual", **last)


def test_windows_line_ends_and_capitals_change_nothing(tmp_path):
    untidy = "\ufeff" + SWEEP.replace("\n", "\r\n").replace("grid", "Grid").replace("cc:", "CC:")
    assert read(tmp_path, untidy) == read(tmp_path, SWEEP)


def test_the_bundled_comparison_is_three_programs_over_five_seeds():
    sweep = grid.read(locations.bundled("examples") / "load-balancing.yaml")
    assert [point.settings.program.p4 for point in sweep.points] == ["fabric", "flowlet", "spray"]
    assert sweep.seeds == (1, 2, 3, 4, 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid:\n  placment: [packed]", r'sweep.yaml:2: unknown key "placment". Did you mean "placement"'),
        ("grid:\n  tp:\n    - 2\n    - two", r'sweep.yaml:4: tp: "two" is not a whole number'),
        ("grid: {tp: [2, 2]}", "listed twice"),
        ("grid: {tp: []}", "the list is empty"),
        ("grid: {seed: [1, 2]}", "seeds at the top"),
        ("model: incast", 'Put it under "settings"'),
        ("settings: {tp: [1, 2]}", "expected one value"),
        ("variants: {a: {tp: 2}}\ngrid: {tp: [1]}", "in the grid and in a variant"),
        ("seeds: [1, 1]", "each only once"),
        ("seeds: 10000\ngrid: {tp: [1, 2]}", "20,000 runs"),
        ("format: 2", "newer"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@given(text=damaged(SWEEP))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, text):
    try:
        sweep = read(tmp_path_factory.mktemp("damaged"), text)
    except InputError as error:
        assert "sweep.yaml" in str(error)
    else:
        assert sweep.points and sweep.seeds


def tasks(home, text):
    return folder.tasks_of(read(home, "settings: {model: incast, clock: virtual}\n" + text), home)


def test_a_run_takes_along_the_files_that_it_reads_and_no_others(tmp_path):
    contents = {
        "fabric.yaml": "generator: fattree\nk: 2 # unlike other.yaml",
        "control.py": "# see notes.txt\ndef setup(topology, switches):\n    import helper",
        "helper.py": "",
        "notes.txt": "",
        "other.yaml": "",
    }
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    (task,) = tasks(tmp_path, "variants: {mine: {topo: fabric.yaml, controller: control.py}}")
    own = {name for name in task.record.contents if name.startswith(str(tmp_path))}
    assert own == {str(tmp_path / name) for name in ("fabric.yaml", "control.py", "helper.py")}


def test_an_edit_to_an_included_file_gives_new_folders_and_a_name_never_leaves_the_sweeps(tmp_path):
    (tmp_path / "my.p4").write_text('#include "limits.p4"')
    folders = []
    for limit in ("1", "2"):
        (tmp_path / "limits.p4").write_text(limit)
        folders.append(
            [task.folder for task in tasks(tmp_path, "variants: {../../mine: {p4: my.p4}, theirs: {}}")]
        )
    assert folders[0][0] != folders[1][0] and folders[0][1] == folders[1][1]
    assert folders[0][0].resolve().parents[1] == tmp_path / "runs"


def test_an_edit_to_a_bundled_file_gives_new_folders(tmp_path, bundled_copy):
    before = tasks(tmp_path, "")[0].folder
    preset = bundled_copy / "topologies" / "leafspine.yaml"
    preset.write_text(preset.read_text().replace("400G", "100G"))
    assert tasks(tmp_path, "")[0].folder != before


def test_beside_a_question_about_queues_the_wall_clocks_baseline_asks_it_too(tmp_path):
    asked, unasked = (read(tmp_path, f"grid: {axis}") for axis in ("{p4: [null, spray]}", "{tp: [1, 2]}"))
    assert asked.points[0].settings.given == {"cc": "dcqcn"}
    assert unasked.points[0].settings.given == {"tp": "1"}

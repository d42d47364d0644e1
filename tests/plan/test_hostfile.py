import pytest

from testbed import topology
from testbed.base.errors import InputError
from testbed.plan.place.placement import place
from testbed.workload.operations import Workload


def hosts(tmp_path, text, ranks, fabric="leafspine"):
    (tmp_path / "hosts").write_text(text)
    return list(
        place(Workload("job", ((),), (0,) * ranks, {}), topology.load(fabric), str(tmp_path / "hosts"))
    )


@pytest.mark.parametrize(
    "text",
    [
        "h5 count=2 username=me port=22\nh2 cpu=1 max-slots=8\n",
        "h5 max_slots=2\nh2 slots_max=64\n",
        "/* two\n lines */ me@h5.cluster.example slots=2 // first\nh1 slots=0\n10.0.1.2 slots=4\n",
        "h5 slots=2\nh1 slots=8\nh2 slots=1\n^h1\n",
        "rank 2=h2 slot=0:1,3\nrank 0=h5 slot=0\nrank 1 = h5 slot=1\n",
        "h5:2 ifhn=h5-ib binding=user:0,2\nh2:1\n",
        "h5 slots=2 anything gpu=a100\nh2 slots=8\n",
    ],
)
def test_each_launchers_spellings_place_the_same_ranks(tmp_path, text):
    assert hosts(tmp_path, text, 3) == ["h5", "h5", "h2"]


@pytest.mark.parametrize("text", ["{1} slots=2\n{0}\n", "{1}\n{1}\n{0}:1\n"])
def test_a_servers_name_stands_for_its_interfaces(tmp_path, text):
    rail = topology.load("rail").hosts
    placed = hosts(tmp_path, text.format(rail[0].server, rail[8].server), 3, "rail")
    assert placed == [rail[8].name, rail[9].name, rail[0].name]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("h1 slot=4", 'hosts:1: unknown key "slot". Did you mean "slots"'),
        ("h1\n+n1", "hosts:2: .* a scheduler's allocation"),
        ("rank 0=h1\nrank 2=h1", "no line for rank 1"),
        ("rank 0=h1\nrank 0=h2", "hosts:2: rank 0 is given twice"),
        ("h1\n^h1", "names no hosts"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        hosts(tmp_path, text, 2)

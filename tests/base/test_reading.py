import pytest
from hypothesis import given

from testbed.base import reading
from testbed.base.errors import InputError
from tests.damage import damaged


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_ends_give_the_same_text(tmp_path, encoding):
    (tmp_path / "f").write_bytes("delay: 1µs\r\nrate: 1G\r\n".encode(encoding))
    assert reading.read_text(tmp_path / "f") == "delay: 1µs\nrate: 1G\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["µ", "\n÷\n", "±€ 1µs", "# —{× ", "h1é°", "José – “Zürich”", "a\xa0b", ""])
def test_a_short_text_is_never_taken_for_another_code_page(text, encoding):
    assert reading.decode(text.encode(encoding)) == text


def laughs():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x, x]"]
    return "\n".join(lines + [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 12)])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a: 1\nb: 2\na: 3", 'f:3: the key "a" is given twice'),
        ("a:\n\tb: 1", "not tabs"),
        ("", "is empty"),
        ("[" * 40 + "]" * 40, "nests deeper"),
        ("a: &a [*a]", "nest deeper"),
        (laughs(), "over 1,000,000 values"),
        ("a: \0", "not a text file"),
    ],
    ids=range(7),
)
def test_bad_yaml_is_refused_at_its_place(tmp_path, text, reason):
    (tmp_path / "f").write_text(text)
    with pytest.raises(InputError, match=reason):
        reading.read_yaml(tmp_path / "f")


@pytest.mark.parametrize(
    ("text", "reason"),
    [('{"a": [1, 2', "cut short"), ('{"a": 1, "a": 2}', "twice"), ("[" * 100_000, "too deeply")],
    ids=range(3),
)
def test_bad_json_is_refused(tmp_path, text, reason):
    (tmp_path / "f").write_text(text)
    with pytest.raises(InputError, match=reason):
        reading.read_json(tmp_path / "f")


def test_a_file_over_the_limit_is_refused(tmp_path):
    with open(tmp_path / "f", "wb") as file:
        file.truncate(reading.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 64 MiB"):
        reading.read_text(tmp_path / "f")


def test_merge_keys_give_way_to_a_mappings_own(tmp_path):
    (tmp_path / "f").write_text("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}")
    fields = reading.read_yaml(tmp_path / "f").fields("ab")["b"].fields("xy")
    assert (fields["x"].text(), fields["y"].text()) == ("1", "3")


def test_json_may_have_comments_trailing_commas_and_nan(tmp_path):
    text = '// top\n{"url": "a//b,] \\" #", # why\n"list": [1, 2, /* 3, */ ], "loss": NaN,\n}'
    (tmp_path / "f").write_text(text)
    data = reading.read_json(tmp_path / "f")
    assert (data["url"], data["list"], str(data["loss"])) == ('a//b,] " #', [1, 2], "nan")
    assert reading.looks_like_json(text) and not reading.looks_like_json("# {\nrate: 1G")


@pytest.mark.parametrize(
    ("text", "reason"),
    [("/* a\nb */ {\n“a”: 1}", "f:3: .* plain double"), ('{"a": "b', "cut short"), (" \n", "is empty")],
    ids=range(3),
)
def test_a_json_error_keeps_its_line_and_names_its_cause(tmp_path, text, reason):
    (tmp_path / "f").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=reason):
        reading.read_json(tmp_path / "f")


@pytest.mark.parametrize("read", [reading.read_yaml, reading.read_json])
def test_a_code_fence_around_a_file_is_named(tmp_path, read):
    (tmp_path / "f").write_text('```json\n{"rate": "1G"}\n```\n')
    with pytest.raises(InputError, match="f: begins with a Markdown code fence"):
        read(tmp_path / "f")


def test_too_many_values_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_YAML_VALUES", 3)
    monkeypatch.setattr(reading, "MAX_JSON_VALUES", 3)
    (tmp_path / "f").write_text("[1, [2]]")
    for read in (reading.read_yaml, lambda path: reading.wrap(reading.read_json(path), "f")):
        with pytest.raises(InputError, match="limit of 3 values"):
            read(tmp_path / "f")


@given(damaged('// a\n{"a": [1, 2.5, "x//y"], /* b */ "c": {"d": null,},}'))
def test_damaged_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text, encoding="utf-8")
    for read in (reading.read_yaml, lambda path: reading.wrap(reading.read_json(path), "f")):
        try:
            assert isinstance(read(path), reading.Node)
        except InputError as error:
            assert str(error).startswith(str(path))

from testbed.base.terminal import columns


def test_columns_are_aligned_and_a_cell_may_have_several_lines():
    rows = [("name", "size", "note"), ("交换机", "1", "first\nsecond"), ("  h1", "", "")]
    assert columns(rows, right=[1]).split("\n") == [
        "name    size  note",
        "交换机     1  first",
        "              second",
        "  h1",
    ]


def test_a_users_text_is_neither_markup_nor_wrapped_nor_cut(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    text = "[bold]a[/] :smile: [/x] " * 40 + "end"
    assert columns([("\x1b[2J", text)]) == f"?[2J  {text}"

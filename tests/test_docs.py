"""The manual is run: its commands and what they print, its Python, its links and its list of flags."""

import re
import shlex
from pathlib import Path

import pytest

from testbed.cli.main import main
from testbed.experiment.settings import OPTIONS, flag

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("labs/**/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def steps(page):
    """Its commands as lists of words, and its edits as the texts of diffs."""
    found = []
    for language, text in re.findall(r"^```(sh|diff)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        lines = [line for line in text.replace("\\\n", " ").splitlines() if line.startswith("testbed ")]
        found += [text] if language == "diff" else [shlex.split(line, comments=True)[1:] for line in lines]
    return found


def edit(diff):
    name, old, new = re.fullmatch(r"--- (.*)\n-(.*)\n\+(.*)\n", diff).groups()
    text = Path(name).read_text()
    assert text.count(old) == 1
    Path(name).write_text(text.replace(old, new))


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", [page for page in PAGES if steps(page)], ids=name)
def test_the_commands_of_a_page_work_in_order(page, tmp_path, monkeypatch, capsys):
    for folder in ("examples", "labs", "topologies", "workloads", "p4src"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    for step in steps(page):
        if isinstance(step, str):
            edit(step)
        else:
            assert main(step) == 0, step
    printed = " ".join(capsys.readouterr().out.split())
    for shown in re.findall(
        r"^```sh\n[^`]*```\n\n```text\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
    ):
        for piece in re.split(r"\n|\.\.\.", shown):
            assert " ".join(piece.split()) in printed
    for code in blocks(page, "python"):
        if code.startswith("import testbed\n"):
            exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_every_setting_is_documented():
    manual = "".join(page.read_text() for page in PAGES).replace("--[no-]", "--").replace("--no-", "--")
    assert [name for name in OPTIONS if not re.search(rf"{flag(name)}\b(?!-)", manual)] == []

"""Turns a page into one HTML file that needs no network."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from testbed.base import outputs
from testbed.base.errors import InputError
from testbed.report.blocks import Page
from testbed.report.render import interactive, player
from testbed.runfolder import files

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"


def write(page: Page, path: Path) -> Path:
    """Write the page, with its styles, its data and plotly.js inside it."""
    if outputs.is_taken(path) and _POLICY.encode() not in path.read_bytes():  # which every page of ours has
        raise outputs.refusal(path)
    files.write_bytes(path, _document(page))
    return path


def _document(page: Page) -> bytes:
    import jinja2  # 0.03 s, which a plan without a page is spared

    loader = jinja2.PackageLoader("testbed.report", "render")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    plotly = find_spec("plotly")
    assert plotly and plotly.origin
    library = Path(plotly.origin).with_name("package_data") / "plotly.min.js"
    html = templates.get_template("page.html").render(
        page=page,
        policy=_POLICY,
        figures=files.plain({chart.name: interactive.draw(chart) for chart in page.charts}),
        pack=player.pack,
        plotly=library.name,
    )
    # As text, its 5 MB would take 0.05 s to decode, copy and encode.
    before, _, after = html.encode(errors="replace").rpartition(library.name.encode())
    return b"".join((before, library.read_bytes(), after))


def page_path(out: Path, name: str) -> Path:
    """Where a page goes: in `out` if that ends in .html, and else under `name` in that folder."""
    path = out.expanduser()
    if path.suffix.lower() in (".html", ".htm"):
        return path
    if path.is_file():
        raise InputError("is a file, and no page. Give a name that ends in .html, or a folder.", path)
    return path / name

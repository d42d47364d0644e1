"""Turns a page into one HTML file that needs no network."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from html import escape
from importlib import metadata, resources
from pathlib import Path

from testbed.base import outputs
from testbed.base.errors import InputError
from testbed.report.blocks import Block, Chart, Code, Page, Table
from testbed.report.render import interactive
from testbed.runfolder import files

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_VERDICTS = {
    "faithful": "Every check of the emulation held.",
    "degraded": "Read these numbers with care.",
    "invalid": "Do not use these numbers.",
}


def write(page: Page, path: Path) -> Path:
    """Write the page, with its styles, its data and plotly.js inside it."""
    if outputs.is_taken(path) and _POLICY.encode() not in path.read_bytes():  # which every page of ours has
        raise outputs.refusal(path)
    files.write_text(path, "\n".join(_document(page)) + "\n")
    return path


def _asset(name: str) -> str:
    return resources.files("testbed.report.render").joinpath(name).read_text(encoding="utf-8")


def _document(page: Page) -> Iterator[str]:
    figures = {chart.name: interactive.draw(chart) for chart in page.charts}
    # With no "<" in it, no name from a user's file can end the script element.
    data = json.dumps(files.plain(figures), separators=(",", ":")).replace("<", "\\u003c")
    library = Path(str(metadata.distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    sections = [section for section in page.sections if section.blocks]
    yield '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f'<link rel="icon" href="data:,">\n<title>{escape(page.title)}</title>'
    yield f"<style>\n{_asset('page.css')}</style>\n</head>\n<body>\n<nav>"
    yield from (f'<a href="#section-{i}">{escape(section.title)}</a>' for i, section in enumerate(sections))
    yield "</nav>\n<main>"
    yield from _opening(page)
    for i, section in enumerate(sections):
        yield f'<section id="section-{i}">\n<h2>{escape(section.title)}</h2>'
        yield from map(_block, section.blocks)
        yield "</section>"
    yield f'</main>\n<script id="figures" type="application/json">{data}</script>'
    yield f"<script>{library.read_text(encoding='utf-8')}</script>"
    yield f"<script>\n{_asset('page.js')}</script>\n</body>\n</html>"


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts if text)


def _opening(page: Page) -> Iterator[str]:
    yield f'<header>\n<h1>{escape(page.title)}</h1>\n<p class="subtitle">{escape(page.subtitle)}</p>'
    if page.verdict or page.warnings:
        level = page.verdict if page.verdict in _VERDICTS else "degraded"
        heading = f"<strong>{level}</strong> {_VERDICTS[level]} {escape(page.scope)}" if page.verdict else ""
        yield f'<div class="verdict {level}">{heading}<ul>{_each("li", page.warnings)}</ul></div>'
    yield '<div class="headlines">'
    for item in page.headlines:
        parts = _each("span", [item.label]), _each("b", [item.value]), _each("span", [item.detail])
        yield f"<div>{''.join(parts)}</div>"
    yield f'</div>\n<ul class="findings">{_each("li", page.findings)}</ul>\n</header>'


def _block(block: Block) -> str:
    if isinstance(block, str):
        return _each("p", [block])
    heading = _each("h3", [block.title])
    if isinstance(block, Code):
        return f"<figure>{heading}{_each('pre', [block.text])}</figure>"
    caption = _each("figcaption", [block.caption])
    if isinstance(block, Chart):
        width = "half" if block.half else "whole"
        return f'<figure class="{width}">{heading}{caption}<div id="{block.name}"></div></figure>'
    return f'<figure>{heading}{caption}<div class="table">{_table(block)}</div></figure>'


def _table(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        opening = [f"<{tag}>", f'<{tag} class="number">']
        items = (f"{opening[i >= table.text_columns]}{escape(text)}</{tag}>" for i, text in enumerate(cells))
        return f"<tr>{''.join(items)}</tr>\n"

    return f"<table>{row('th', table.header)}{''.join(row('td', cells) for cells in table.rows)}</table>"


def page_path(out: Path, name: str) -> Path:
    """Where a page goes: in `out` if that ends in .html, and else under `name` in that folder."""
    path = out.expanduser()
    if path.suffix.lower() in (".html", ".htm"):
        return path
    if path.is_file():
        raise InputError(f"{path}: is a file, and no page. Give a name that ends in .html, or a folder.")
    return path / name

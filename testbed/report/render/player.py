"""Packs a playback for player.js."""

from __future__ import annotations

import numpy as np

from testbed.report import blocks
from testbed.report.blocks import Playback, Span
from testbed.report.render.interactive import numbers, shade
from testbed.runfolder import files
from testbed.runfolder.files import Json


def pack(playback: Playback) -> Json:
    """Its arrays have a row for each frame, and for each link a → b and then b → a."""
    fabric = playback.fabric
    place = {node.name: number for number, node in enumerate(fabric.nodes)}
    labelled = {node.name for node in fabric.labelled()}
    peak = int(playback.queues.max())
    packed: Json = files.plain(
        {
            "nodes": [(n.name, round(n.x, 4), n.y, n.is_switch, n.name in labelled) for n in fabric.nodes],
            "links": [(place[edge.a.name], place[edge.b.name]) for edge in fabric.edges],
            "crowded": fabric.crowded,
            "frames": [(each.phase, each.detail, each.time, each.counts) for each in playback.frames],
            "faults": [
                (f.label, f.frames.start, f.frames.stop, f.edges, [place[n] for n in f.nodes if n in place])
                for f in playback.faults
            ],
            "colors": list(blocks.phase_colors([Span(0, 0, f.phase) for f in playback.frames]).items()),
            "shades": [shade(percent / 100) for percent in range(101)],
            "unit": fabric.value_label,
            "peak": peak,
            "loads": numbers(np.rint(100 * playback.loads), "u1"),
            "queues": numbers(playback.queues, f"u{np.min_scalar_type(peak).itemsize}"),
            "states": numbers(playback.marking + 2 * playback.dropping + 4 * playback.paused, "u1"),
        }
    )
    return packed

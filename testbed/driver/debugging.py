"""What a run keeps for those who debug its program: the generated routes, and what log_msg printed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed.engine.switch.trace import TraceEvent
from testbed.p4runtime.client.plane import ControlPlane
from testbed.runfolder import files, tables

_MESSAGES = 1000  # of each switch: MAX_MESSAGES of api.h
_MESSAGE_CHARACTERS = 500


def keep_routes(folder: Path, plane: ControlPlane) -> None:
    """Write them as a folder that --entries reads."""
    for switch, commands in plane.generated_routes().items():
        text = "".join(f"{command}\n" for command in commands)
        files.write_text(folder / files.ROUTES / f"{switch}-commands.txt", text)


def keep_messages(folder: Path, messages: Mapping[str, Sequence[TraceEvent]]) -> None:
    """Write each switch's first messages, if there are any."""
    if not any(messages.values()):
        return
    with tables.create(folder, tables.LOG_MSG) as table:
        for switch, events in messages.items():
            table.add((switch, event.place, event.text[:_MESSAGE_CHARACTERS]) for event in events[:_MESSAGES])
            if len(events) > _MESSAGES:
                table.add([(switch, "", f"Only the first {_MESSAGES:,} messages were kept.")])

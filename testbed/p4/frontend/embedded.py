"""The embedded compiler: its passes, in order."""

from __future__ import annotations

import json
import sys

from google.protobuf import text_format

from testbed.base.errors import InputError
from testbed.p4.frontend import lints
from testbed.p4.frontend.check.declarations import check
from testbed.p4.frontend.emit.bmv2 import bmv2_json
from testbed.p4.frontend.emit.p4info import p4info
from testbed.p4.frontend.lower.program import lower
from testbed.p4.frontend.output import Output
from testbed.p4.frontend.sources import Sources
from testbed.p4.frontend.spans import Listing, Span
from testbed.p4.frontend.syntax.parser import parse
from testbed.p4.frontend.syntax.preprocess import preprocess

_RECURSION_LIMIT = 4000  # enough for a chain of several hundred `else if`


def compile_sources(sources: Sources) -> Output:
    """Compile for simple_switch. A refusal is an InputError."""
    return compile_listing(preprocess(sources), sources)


def compile_listing(listing: Listing, sources: Sources) -> Output:
    """All the passes after the preprocessor."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        declarations = parse(listing)
        end = Span(listing, len(listing.text), len(listing.text))
        end = declarations[-1].at if declarations and not declarations[-1].at.file.is_bundled else end
        program = lower(check(declarations, end))
        info = text_format.MessageToString(p4info(program))
        document = json.dumps(bmv2_json(program, sources.path.name), separators=(",", ":"))
        return Output(document + "\n", info, lints.warnings(program))
    except RecursionError:
        raise InputError("something in it nests too deeply. Split it up.", sources.path) from None
    finally:
        sys.setrecursionlimit(limit)

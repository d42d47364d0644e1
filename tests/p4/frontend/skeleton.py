"""A whole program around a few lines of P4."""

import re

from testbed.p4.frontend import compilers
from testbed.p4.frontend.sources import read_sources

_PROGRAM = """\
#include <v1model.p4>
header h_t {{ bit<8> a; bit<8> b; int<8> s; bit<8> out_; }}
struct H {{ h_t h; h_t[3] stack; }}
struct M {{ bit<8> x; bool flag; }}
{top}
parser P(packet_in packet, out H hdr, inout M meta, inout standard_metadata_t std) {{
    state start {{ packet.extract(hdr.h); {start} }} {states}
}}
control V(inout H hdr, inout M meta) {{ apply {{ }} }}
control I(inout H hdr, inout M meta, inout standard_metadata_t std) {{
    {locals}
    apply {{ {apply} }}
}}
control E(inout H hdr, inout M meta, inout standard_metadata_t std) {{ apply {{ {egress} }} }}
control U(inout H hdr, inout M meta) {{ apply {{ {update} }} }}
control D(packet_out packet, in H hdr) {{ apply {{ {emit} }} }}
V1Switch(P(), V(), I(), E(), U(), D()) main;
"""
_USUAL = dict.fromkeys(("top", "states", "locals", "egress", "update"), "")
_USUAL |= {"start": "transition accept;", "emit": "packet.emit(hdr);"}


def program(lines):
    """The lines go into ingress's apply block, and what follows a `$place` goes into that place."""
    first, *rest = re.split(r"\$(\w+) ", lines)
    return _PROGRAM.format(**{**_USUAL, "apply": first, **dict(zip(rest[::2], rest[1::2], strict=True))})


def compiled(folder, text, compiler="embedded"):
    (folder / "x.p4").write_text(text)
    return compilers.compile_sources(read_sources(folder / "x.p4"), compiler)

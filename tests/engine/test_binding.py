"""Python's view of the C follows core/api.h."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from testbed.engine.core import build

ROOT = Path(__file__).parents[2]
_STRUCTURE = re.compile(r"(?ms)^((?:extern )?struct (\w+) \{\n)(.*?)(^\})")


def reversed_fields(match):
    """The C pins the order of a count, and an entry must end in its words."""
    if match[2] in ("count", "entry"):
        return match[0]
    fields = re.sub(r"(?s)/\*.*?\*/", "", match[3]).split(";")[:-1]
    for index, field in enumerate(fields):
        if several := re.fullmatch(r"\s*(\w+) (\w+(?:, \w+)+)", field):
            fields[index] = f"{several[1]} {', '.join(several[2].split(', ')[::-1])}"
    return match[1] + ";".join(fields[::-1]) + ";\n" + match[4]


def test_the_engine_passes_its_tests_with_the_fields_of_the_header_reversed(tmp_path):
    shutil.copytree(build.SOURCES, tmp_path / "engine")
    header = tmp_path / "engine" / "core" / "api.h"
    text, structures = _STRUCTURE.subn(reversed_fields, header.read_text())
    assert structures > 15
    header.write_text(text)
    script = (
        "import pathlib, sys, pytest; from testbed.engine.core import build;"
        "build.SOURCES = pathlib.Path(sys.argv[1]); sys.exit(pytest.main(sys.argv[2:]))"
    )
    files = [f"tests/engine/test_{name}.py" for name in ("network", "congestion_control", "user_class")]
    options = "-qx", "-p", "no:cacheprovider", "tests/p4/cgen/test_switch.py", *files
    command = [sys.executable, "-c", script, tmp_path / "engine", *options]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def test_a_later_start_does_not_parse_the_header_again():
    build.ffi()
    script = (
        "import sys; from testbed.engine.core import build; build.ffi(); sys.exit('pycparser' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)

"""A mangled program compiles or is refused, with no traceback. What compiles, the embedded switch can read.

For a longer search: python -m tests.p4.frontend.test_mangled FIRST_SEED LAST_SEED
"""

import functools
import random
import re
import sys
import tempfile
from pathlib import Path

import pytest

from testbed.base.errors import InputError
from testbed.p4 import cgen
from testbed.p4.frontend import embedded
from testbed.p4.frontend.sources import read_sources
from testbed.p4.frontend.spans import Listing, SourceFile
from testbed.p4.frontend.syntax.lexer import KEYWORDS
from testbed.p4.frontend.syntax.preprocess import preprocess
from tests.p4.frontend import test_language as language
from tests.p4.frontend.skeleton import program

TESTS = Path(__file__).resolve().parents[2]
FILES = ["p4/cgen/programs/externs", "p4/cgen/programs/parsing", "p4/cgen/programs/tables", "p4/data/objects"]
FILES += ["p4/cgen/programs/replication", "p4runtime/server/programs/entities"]
ODD = [*sorted(KEYWORDS), *"()<>[]{};,.@=?", "{}", "{#}", "...", "&&&", "++", '"x"']
ODD += ["0", "-1", "0w0", "8s200", "99999999999"]


@functools.cache
def originals():
    """Each program's sources and its words after the preprocessor, and where its own words begin."""
    statements = " ".join(f"{{ {lines} }}" for lines in language.CASES)
    texts = [
        program(f"{statements} $top {language.TOP} $locals {language.LOCALS}"),
        program(language.PARSING),
    ]
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for position, text in enumerate(texts):
            Path(folder, f"{position}.p4").write_text(text)
        for path in (*sorted(Path(folder).iterdir()), *(TESTS / f"{name}.p4" for name in FILES)):
            sources = read_sources(path)
            words = re.findall(
                r'"[^"]*"|\w+|[-+|&<>=!.]+|\S', re.sub(r"(?m)^#.*", "", preprocess(sources).text)
            )
            found.append((sources, words, words.index("Checksum16") + 20))
    return found


def compile_mangled(seed):
    draw = random.Random(seed)
    sources, words, first = draw.choice(originals())
    words = words.copy()
    for _ in range(draw.choice([1, 1, 1, 2, 4])):
        at = draw.randrange(first if draw.random() < 0.95 else 0, len(words))
        # A word from a like place, such as after another dot, gets past the parser most often.
        alike = [word for before, word in zip(words, words[1:], strict=False) if before == words[at - 1]]
        start = draw.randrange(len(words))
        words[at : at + draw.choice([1] * 6 + [0, 2, 3, 5])] = draw.choice(
            [[draw.choice(alike or ODD)]] * 6 + [[draw.choice(ODD)]] * 2 + [[], words[start : start + 3]]
        )
    text = " ".join(words)
    try:
        output = embedded.compile_listing(
            Listing(text, {"x": SourceFile("x.p4", "x.p4", text, True)}), sources
        )
    except InputError:
        return False
    try:
        cgen.parse(output.json.encode())
    except InputError as error:
        assert "the embedded switch does not support" in str(error)
    return True


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_a_mangled_program_compiles_or_is_refused(first):
    assert 0 < sum(map(compile_mangled, range(first, first + 50))) < 50


if __name__ == "__main__":
    print(
        sum(map(compile_mangled, range(int(sys.argv[1]), int(sys.argv[2])))),
        "compiled; the rest were refused",
    )

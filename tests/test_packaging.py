"""The lock file agrees with the ranges, on each Python."""

import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_the_lock_has_one_version_within_each_range(python):
    project = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = {"python_version": python, "python_full_version": f"{python}.0"}

    def applying(lines):
        return [
            each for each in map(Requirement, lines) if not each.marker or each.marker.evaluate(environment)
        ]

    locked = applying(re.findall(r"^\w.*", (ROOT / "requirements.lock").read_text(), re.MULTILINE))
    for wanted in applying(sum(project["optional-dependencies"].values(), project["dependencies"])):
        ((pin,),) = [each.specifier for each in locked if each.name == wanted.name.lower()]
        assert pin.operator == "==" and pin.version in wanted.specifier, wanted

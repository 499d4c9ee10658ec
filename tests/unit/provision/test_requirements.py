"""requirements.txt is what the image installs, so it must keep up with pyproject.toml."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[3]
LINES = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if not line.startswith("#")]


def test_every_line_pins_one_version_and_names_no_address():
    assert LINES
    for requirement in map(Requirement, LINES):
        assert requirement.url is None
        assert [specifier.operator for specifier in requirement.specifier] == ["=="]


def test_the_pins_satisfy_the_project():
    pins = {canonicalize_name(r.name): next(iter(r.specifier)).version for r in map(Requirement, LINES)}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier, needed

"""What the docs promise about the tree."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

from huggingface_hub import RepoCard
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
LEVELS = {
    "engine": 0,
    "models": 1,
    "experiments": 2,
    "bench": 2,
    "adaptive": 3,
    "studies": 3,
    "serving": 4,
    "ui": 5,
    "cli": 6,
}


def test_imports_run_one_way():
    for part, level in LEVELS.items():
        for path in (ROOT / "recirc_core" / part).glob("*.py"):
            modules = [
                node.module for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)
            ]
            parts = [module.split(".")[1] for module in modules if module.startswith("recirc_core.")]
            assert [name for name in parts if LEVELS.get(name, 0) > level] == [], path


def test_the_python_interface_needs_none_of_the_pages_packages(checkpoint):
    absent = ["gradio", "plotly", "pandas", "diskcache", "pydantic"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent}))\nimport recirc_core as r\n"
    script += "print(len(r.load(sys.argv[1]).generate([5, 6], r.Recirculation(4, 1, 0.1), 3)))"
    assert subprocess.check_output([sys.executable, "-c", script, checkpoint()], text=True).strip() == "3"


def test_the_pins_the_ranges_and_the_spaces_front_matter_agree():
    pins = dict(line.partition("==")[::2] for line in (ROOT / "requirements.txt").read_text().split())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ranges = {each.name: each.specifier for each in map(Requirement, project["dependencies"])}
    assert pins.pop("spaces") == ""  # A Space installs its own version.
    assert pins.keys() == ranges.keys()
    assert all(version in ranges[name] for name, version in pins.items())

    space = RepoCard.load(ROOT / "README.md").data
    assert (space.sdk, space.sdk_version) == ("gradio", pins["gradio"])
    assert space.python_version in SpecifierSet(project["requires-python"])
    assert (ROOT / space.app_file).is_file()
    assert len(space.short_description) <= 60

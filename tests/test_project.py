"""What the docs promise about the tree."""

import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest
from huggingface_hub import RepoCard
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from recirc_core.serving.space_files import gather
from tests.forking import output_of

ROOT = Path(__file__).parents[1]
DOCS = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]

# A module that is None in `sys.modules` can't be imported.
WITHOUT_THE_PAGES_PACKAGES = """
import sys

sys.modules.update(dict.fromkeys(["gradio", "plotly", "pandas", "diskcache", "pydantic"]))
from recirc_core import Recirculation, load

print(len(load(sys.argv[1]).generate([5, 6], Recirculation(4, 1, 0.1), 3)), "tokens")

del sys.modules["pandas"], sys.modules["diskcache"], sys.modules["pydantic"]
sys.modules.update(dict.fromkeys(["starlette", "recirc_core.ui", "recirc_core.serving.service"]))
from recirc_core.cli import main

main(["score", "--model", sys.argv[1], "--max-tokens", "20"])
"""
USE_THE_INSTALLED_PACKAGE = """
import sys
from pathlib import Path

from recirc_core.cli import main
from recirc_core.paths import bundled
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.service import Service
from recirc_core.serving.space_files import gather
from recirc_core.ui.page import Page

Page(Service(Catalog([sys.argv[1]])))
print(bundled("assets"), *gather(Path("space"), [], []), sep="\\n")
main(["score", "--model", sys.argv[1], "--max-tokens", "64"])
"""


def test_no_module_imports_itself_by_way_of_others():
    """`make lint` holds the folders to their order. A package's own file only hands names on."""
    graph = grimp.build_graph("recirc_core", cache_dir=None)
    modules = {name for name in graph.modules if not graph.find_children(name)}
    assert len(modules) > 100
    imports = {name: graph.find_modules_directly_imported_by(name) & modules for name in modules}
    TopologicalSorter(imports).prepare()


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", DOCS, ids=lambda page: page.name)
def test_every_link_within_the_docs_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_in(target), link


@pytest.mark.slow
def test_python_and_the_commands_need_none_of_the_pages_packages(checkpoint):
    command = [sys.executable, "-c", WITHOUT_THE_PAGES_PACKAGES, checkpoint()]
    from_python, *from_the_command = subprocess.check_output(command, encoding="utf-8").splitlines()
    assert from_python == "3 tokens"
    assert "too short to judge" in from_the_command[0]


def test_the_pins_the_ranges_and_the_spaces_front_matter_agree():
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    pins = dict(line.partition("==")[::2] for line in lines if line and not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = map(Requirement, project["dependencies"] + extras["eval"] + extras["lora"])
    ranges = {requirement.name: requirement.specifier for requirement in requirements}
    assert pins.pop("spaces") == ""
    assert pins.keys() == ranges.keys()
    assert all(version in ranges[name] for name, version in pins.items())

    space = RepoCard.load(ROOT / "README.md").data
    assert space.sdk == "gradio"
    assert space.sdk_version == pins["gradio"]
    assert space.license == project["license"].lower()
    assert space.python_version in SpecifierSet(project["requires-python"])
    assert (ROOT / space.app_file).is_file()
    assert len(space.short_description) <= 60


@pytest.mark.slow
@pytest.mark.parametrize("how", ["pushed", "deployed"])
def test_the_line_of_a_spaces_builder_resolves(tmp_path, how):
    """This takes uv, since pip resolves only for the Python that it runs on."""
    folder = ROOT if how == "pushed" else tmp_path
    gather(tmp_path, [], [])
    space = RepoCard.load(folder / "README.md").data
    gradio = f"gradio[oauth,mcp]=={space.sdk_version}"
    builders_own = ["torch<=2.13.0", gradio, "uvicorn", "websockets", "spaces"]
    command = [sys.executable, "-m", "uv", "pip", "compile", "--no-python-downloads"]
    command += ["--python-version", space.python_version]
    command += ["--python-platform", "x86_64-manylinux_2_28"]
    command += ["requirements.txt", "-"]
    resolved = subprocess.run(
        command, input="\n".join(builders_own), cwd=folder, capture_output=True, text=True
    )
    assert resolved.returncode == 0, resolved.stderr
    assert "\nlm-eval==" in resolved.stdout  # Two of the page's experiments need it.
    assert "\nmcp==" in resolved.stdout


@pytest.mark.slow
def test_the_installed_package_has_its_assets_and_presets(checkpoint, tmp_path):
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps"]
    subprocess.run([*install, "--target", tmp_path, ROOT], check=True)
    printed = output_of(["-c", USE_THE_INSTALLED_PACKAGE, checkpoint()], tmp_path, cwd=tmp_path)
    assets, *lines = printed.splitlines()
    assert Path(assets).is_relative_to(tmp_path)
    assert {"app.py", "presets/google--gemma-3-1b-pt.json", "recirc_core/ui/page.py"} <= set(lines)
    assert "of bundled held-out passages" in lines[-1]

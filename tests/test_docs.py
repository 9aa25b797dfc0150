"""The code in the docs, the docstrings and the examples runs."""

import doctest
import inspect
import re
import runpy
import tomllib
from pathlib import Path

import pymc as pm
import pytest
from models import SMALL

import pymc_lowerbound as plb
from pymc_lowerbound.report import progress
from pymc_lowerbound.report.curves import Bounds

ROOT = Path(__file__).parents[1]
TUTORIALS = ROOT / "examples/beta_blockers.py"
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, namespace)
    assert "plb" in namespace


@pytest.mark.parametrize(
    "script", sorted({*ROOT.glob("examples/*.py")} - {TUTORIALS}), ids=lambda path: path.stem
)
def test_examples(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Only the logistic regression reads an argument, its number of data sets.
    monkeypatch.setattr("sys.argv", [str(script), "5"])
    runpy.run_path(str(script), run_name="__main__")
    assert (tmp_path / f"{script.stem}.png").stat().st_size > 10_000


def test_the_example_whose_repair_the_tutorial_runs():
    example = runpy.run_path(str(TUTORIALS))
    idata = pm.sample(model=example["meta_analysis"](), **SMALL)
    assert "under 0.03" in example["plot"]({"one": idata, "other": idata}).axes[1].get_title()


PUBLIC = {name: getattr(plb, name) for name in plb.__all__} | {"Bounds": Bounds}


@pytest.mark.parametrize("name", [name for name, member in PUBLIC.items() if ">>>" in member.__doc__])
def test_docstrings(name, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 1e9)
    text = inspect.cleandoc(PUBLIC[name].__doc__)
    example = doctest.DocTestParser().get_doctest(text, {"pm": pm, "plb": plb}, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_the_reference_has_every_public_name_and_argument():
    page = (ROOT / "docs/reference.md").read_text()
    assert set(plb.__all__) <= set(re.findall(r"::: pymc_lowerbound\.(\w+)$", page, re.MULTILINE))
    for function in filter(inspect.isfunction, PUBLIC.values()):
        for argument in inspect.signature(function).parameters:
            assert re.search(rf"^ *(\*args, )?\**{argument}\b", function.__doc__, re.MULTILINE), (
                function,
                argument,
            )


def list_navigation_paths(entries):
    for entry in entries:
        for target in entry.values():
            yield from [target] if isinstance(target, str) else list_navigation_paths(target)


def test_the_site_configuration_matches_the_files():
    """`zensical build --strict` validates neither `nav` nor `extra_css`."""
    project = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]
    docs_directory = ROOT / "docs"
    configured_paths = [*list_navigation_paths(project["nav"]), *project["extra_css"]]
    expected_paths = {*docs_directory.rglob("*.md"), *docs_directory.rglob("*.css")}
    assert {docs_directory / path for path in configured_paths} == expected_paths


def test_the_version_has_its_changelog_and_citation():
    assert f"## {plb.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
    assert f"version: {plb.__version__}\n" in (ROOT / "CITATION.cff").read_text()

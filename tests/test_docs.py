"""The README, the docs, the docstrings and the examples all run."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex

import nbclient
import nbformat
import pytest
from helpers import ROOT, keys

import ifdd_jax as ifdd
from ifdd_jax.experiments.cli import commands as cli
from ifdd_jax.experiments.cli import fit as fit_command
from ifdd_jax.experiments.cli import flags
from ifdd_jax.experiments.cli import solve as solve_command
from ifdd_jax.experiments.presets import BEST, PAPER

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LONG = "README.md", "policies.md"  # Their examples run for longer than they compile.
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [pytest.param(x, marks=[pytest.mark.optimized] * (x.name in LONG)) for x in PAGES],
    ids=lambda page: page.name,
)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(compile(block, page.name, "exec"), names)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@EACH_PAGE
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for block in re.findall(r"```sh\n(.*?)```", text, re.S):
        for command in re.findall(r"\bifdd ([^#&\n]*)", block):
            assert cli.parser().parse_args(shlex.split(command)).command in cli.COMMANDS
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_every_public_name_and_setting_is_documented():
    text = "".join((ROOT / "docs" / f"{x}.md").read_text("utf-8") for x in ("api", "solve", "fit"))
    settings = [*flags.SETTINGS, *solve_command.SETTINGS, *fit_command.SETTINGS]
    assert [name for name in [*ifdd.__all__, *settings] if f"`{name}" not in text] == []


def test_every_public_function_and_class_has_a_generated_page():
    listed = re.findall(
        r":: ifdd_jax\.(\w+)\n", (ROOT / "docs" / "reference.rst").read_text("utf-8")
    )
    assert set(listed) == {name for name in ifdd.__all__ if callable(getattr(ifdd, name))}


@pytest.mark.parametrize(("which", "presets"), [("paper", PAPER), ("best", BEST)])
def test_the_tables_of_presets_are_the_presets(which, presets):
    text = (ROOT / "docs" / "results.md").read_text("utf-8")
    table = re.search(rf"^\| `{which}` preset.*?\n\n", text, re.S | re.M)[0]
    (_, *domains), _, *rows = (
        [x.strip(" `") for x in line.split("|")[1:-1]] for line in table.strip().splitlines()
    )
    assert len(rows) > 2 and domains == list(presets)
    for name, *cells in rows:
        values = [presets[domain].get(name, "") for domain in domains]
        assert cells == [x if isinstance(x, str) else f"{x:g}" for x in values], name


@pytest.mark.slow
def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(ifdd.__path__, "ifdd_jax.")]
    names.remove("ifdd_jax.experiments.scoreboard.rivals")  # It needs PyTorch, and has none.
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    results.append(doctest.testmod(ifdd, extraglobs={x: getattr(ifdd, x) for x in ifdd.__all__}))
    assert sum(r.failed for r in results) == 0 and sum(r.attempted for r in results) > 5


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "examples").glob("*.ipynb")))
def test_notebooks_run_and_show_tables_and_pictures(name, tmp_path, monkeypatch):
    if name in ("from_a_log", "hand_over"):  # They run for longer than they compile.
        monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    for package in ("gymnax", "tensorboardX") if name == "own_scan" else ():
        pytest.importorskip(package)
    notebook = nbformat.read(ROOT / "examples" / f"{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert {"text/html", "image/png"} <= {kind for out in outputs for kind in out.get("data", {})}


@pytest.mark.slow
def test_the_examples_build_and_one_learns():
    pytest.importorskip("gymnax")
    problems = runpy.run_path(str(ROOT / "examples" / "outside.py"))["PROBLEMS"]
    assert [len(make()[0].variables) for make in problems.values()] == [1, 4, 4, 2]
    env, agent, steps = problems["mountain-car"](300_000)
    assert ifdd.train(env, agent, keys(2), steps=steps, checkpoints=1).returns.mean() > -180

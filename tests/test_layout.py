import ast
import graphlib
import subprocess
import sys

from helpers import ROOT

PACKAGE = ROOT / "ifdd_jax"
# Each may import only those before it.
LAYERS = """envs _backend status settings spaces reference features experience saving report
model objects policy analysis results running algorithms online plot adapters loading extend _api
experiments""".split()  # noqa: SIM905


def modules():
    for folder in (PACKAGE, PACKAGE / "envs", PACKAGE / "experiments"):
        for path in folder.rglob("*.py"):
            yield path.relative_to(PACKAGE).with_suffix("").parts, path


def imports(name, path):
    """The package's modules that one module imports, also inside functions."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = (*name[: len(name) - node.level], *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                inner = PACKAGE.joinpath(*base, alias.name)
                is_module = inner.is_dir() or inner.with_suffix(".py").exists()
                yield (*base, alias.name) if is_module else base


def test_imports_run_one_way():
    graph = {name: set(imports(name, path)) - {()} for name, path in modules()}
    graphlib.TopologicalSorter(graph).prepare()  # Raises at a cycle.
    upward = [
        (name, other)
        for name, others in graph.items()
        for other in others
        if not name[0].startswith("__") and LAYERS.index(other[0]) > LAYERS.index(name[0])
    ]
    assert upward == [] and len(graph) > 80


def test_few_modules_lie_loose():
    assert len(list(PACKAGE.glob("*.py"))) <= 10


def test_only_the_backend_talks_to_the_compiler():
    marks = "xla_metadata", "custom_vmap", "shard_map", "optimization_barrier"
    users = {
        name[0] for name, path in modules() if any(m in path.read_text("utf-8") for m in marks)
    }
    assert users == {"_backend"}


def test_the_doors_do_not_import_each_other():
    doors = {("algorithms", name) for name in ("solve", "fit")}
    for name, path in modules():
        if name[0] == "algorithms":
            assert not {other[:2] for other in imports(name, path)} & doors - {name[:2]}, name


def test_what_is_slow_to_import_waits_until_it_is_used():
    code = "import sys, ifdd_jax; ifdd_jax.solve; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    slow = {"matplotlib", "numba", "pandas", "scipy.optimize", "scipy.signal", "scipy.stats"}
    assert "jax" in loaded and not loaded & slow

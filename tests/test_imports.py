"""Imports run one way. This reads the source, so it also sees imports inside functions."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = "hail_xpblup"
ROOT = Path(__file__).resolve().parents[1]
# Each may import only those before it.
LAYERS = [
    *(
        "errors",
        "logs",
        "arguments",
        "compiled",
        "stats",
        "runtime",
        "variants",
        "formats",
        "genotypes",
        "samples",
    ),
    *("simulation", "reporting", "model", "scoring", "fitting", "evaluation", "methods", "cli", "__main__"),
]
NEED_A_JVM = {"hail", "hailtop", "pyspark", "py4j"}


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


PATHS = {name_of(path): path for path in (ROOT / PACKAGE).rglob("*.py")}


def imports_of(path):
    found = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), name_of(path.parent))
            names = (f"{source}.{alias.name}" for alias in node.names)
            found.update(name if name in PATHS else source for name in names)
    return found


GRAPH = {module: imports_of(path) for module, path in PATHS.items()}


def layer_of(module):
    """The package's own `__init__` gives out the names of `methods`."""
    return "methods" if module == PACKAGE else module.split(".")[1]


def libraries_reached_from(prefix):
    reached = [module for module in GRAPH if f"{module}.".startswith(f"{PACKAGE}.{prefix}.")]
    assert reached
    for module in reached:
        # Importing a module runs its package's `__init__` too. The top one is lazy.
        parents = {module.rpartition(".")[0]} - {PACKAGE, ""}
        reached.extend((GRAPH.get(module, set()) | parents) - set(reached))
    return {module.partition(".")[0] for module in reached}


def test_packages_import_only_those_below_them():
    assert {layer_of(module) for module in GRAPH} == set(LAYERS)
    upwards = [
        f"{module} imports {other}"
        for module, imported in GRAPH.items()
        for other in imported & PATHS.keys()
        if LAYERS.index(layer_of(other)) > LAYERS.index(layer_of(module))
    ]
    assert not upwards


def test_modules_import_each_other_in_no_cycle():
    assert set(TopologicalSorter(GRAPH).static_order()) >= PATHS.keys()  # or else it names the cycle


@pytest.mark.parametrize(
    "part", ["errors", "compiled", "stats", "simulation.ancestry", "reporting", "formats.phenotypes"]
)
def test_array_code_never_reaches_hail(part):
    assert not libraries_reached_from(part) & NEED_A_JVM


def test_an_indirect_import_of_hail_is_seen():
    assert "hail" not in GRAPH[f"{PACKAGE}.formats.pgs_catalog.writer"]
    assert "hail" in libraries_reached_from("formats.pgs_catalog.writer")

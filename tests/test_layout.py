"""The import rules of docs/development.md."""

import ast
import graphlib
import importlib.util
import sys
from collections import defaultdict

import pytest

from captioner.aliases import MOVED

from .support import ROOT, python

PACKAGES = ("iod", "captioner", "ciic")
FORBIDDEN = {
    "iod": ["captioner", "ciic"],
    "captioner": ["iod", "ciic", "detectron2", "fvcore"],
    "captioner/metrics": ["torch"],
}
# All that the model may import. Of `captioner.config`, only the dataclasses: the rest reads files.
MODELING_MAY_IMPORT = [
    *("captioner.modeling", "captioner.config.Config", "captioner.config.ModelConfig", "torch"),
    *("collections", "contextlib", "dataclasses", "functools", "math", "typing", "warnings"),
]
FILE_CALLS = {"open", "load", "save", "from_file", "load_state_dict_from_url", "__import__"}


def nodes(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths
    return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def imports(folder):
    """Pairs of a file and the absolute dotted name of something that it imports."""
    for path, node in nodes(folder):
        if isinstance(node, ast.Import):
            yield from ((path, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(path.relative_to(ROOT).parent.parts)
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((path, f"{module}.{alias.name}") for alias in node.names)


def is_within(name, prefixes):
    return any(f"{name}.".startswith(f"{prefix}.") for prefix in prefixes)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_import_rules(folder):
    assert [pair for pair in imports(folder) if is_within(pair[1], FORBIDDEN[folder])] == []


def test_the_model_reads_no_files():
    folder = "captioner/modeling"
    assert [pair for pair in imports(folder) if not is_within(pair[1], MODELING_MAY_IMPORT)] == []
    names = [
        (path, getattr(node, field, None))
        for path, node in nodes(folder)
        for field in ("id", "attr", "name")
    ]
    assert [pair for pair in names if pair[1] in FILE_CALLS] == []


@pytest.mark.parametrize("package", ["captioner", "ciic"])
def test_no_two_folders_import_each_other(package):
    needs = defaultdict(set)
    for path, name in imports(package):
        ours, (top, theirs, *_) = (
            path.relative_to(ROOT / package).with_suffix("").parts[0],
            f"{name}.".split("."),
        )
        if top == package and theirs != ours:
            needs[ours].add(theirs)
    assert len(needs) > 8
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))


def test_only_the_entry_points_and_their_settings_lie_outside_a_folder():
    loose = {p: {path.stem for path in (ROOT / p).glob("[!_]*.py")} for p in PACKAGES[1:]}
    assert loose == {
        "captioner": {"aliases", "checkpoint", "config", "errors", "train"},
        "ciic": {"cli", "model", "pipeline"},
    }


def test_our_own_code_uses_no_old_path():
    old = [path.replace(":", ".") for path in MOVED]
    folders = (*PACKAGES, "benchmarks", "tools")
    assert [pair for folder in folders for pair in imports(folder) if is_within(pair[1], old)] == []


def test_an_old_path_is_lazy_and_gives_the_new_module_itself():
    script = """
import sys, ciic.scorer
assert "torch" not in sys.modules
from captioner import search
import captioner.generation.search
assert search is captioner.search is captioner.generation.search
"""
    done = python("-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("module", "absent"),
    [("captioner.metrics", "torch"), ("ciic.cli", "numpy"), ("ciic.scenes.demo", "detectron2")],
)
def test_heavy_libraries_are_not_imported_indirectly(module, absent):
    done = python("-c", f"import sys, {module}; print({absent!r} in sys.modules)")
    assert done.stdout.strip() == "False", done.stderr


def test_no_module_shadows_the_standard_library():
    assert not {path.stem for path in (ROOT / "captioner").iterdir()} & sys.stdlib_module_names

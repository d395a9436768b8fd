"""The import rules of docs/development.md."""

import ast
import graphlib
import importlib.util
import re
import sys
import tomllib
from collections import defaultdict

import pytest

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
    *("captioner.registry.MODELS", "captioner.errors.InputError"),
    *("collections", "contextlib", "dataclasses", "functools", "math", "typing"),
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
    def folder_of(parts):
        # Claims are text alone, and so lie below the judges that the rest of cleaning uses.
        return "claims" if parts[1:3] == ["cleaning", "claims"] else parts[1]

    needs = defaultdict(set)
    for path, name in imports(package):
        if not name.startswith(f"{package}."):
            continue
        ours = folder_of(list(path.relative_to(ROOT).with_suffix("").parts))
        if (theirs := folder_of(name.split("."))) != ours:
            needs[ours].add(theirs)
    assert len(needs) > 8
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))


def test_only_the_entry_points_and_their_settings_lie_outside_a_folder():
    loose = {p: {path.stem for path in (ROOT / p).glob("[!_]*.py")} for p in PACKAGES[1:]}
    assert loose == {
        "captioner": {"checkpoint", "config", "errors", "registry", "train", "predict", "evaluate"},
        "ciic": {"batches", "cli", "model", "pipeline", "plugins", "seams"},
    }


def test_loading_a_model_changes_nothing_else_in_a_program(fitted):
    script = """
import ctypes, sys
class Spy(ctypes.CDLL):
    def __getattr__(self, name):
        assert name != "mallopt"
        return super().__getattr__(name)
ctypes.CDLL = Spy
import ciic
assert ciic.load(sys.argv[1]).caption(sys.argv[2])
assert type(ciic.audit) is type(ciic.verify)
"""
    done = python("-c", script, fitted.run, next(fitted.scenes.images.iterdir()))
    assert done.returncode == 0, done.stderr


def test_every_library_that_we_import_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {re.split("[>=]", each)[0] for each in project["dependencies"]}
    names = {"PIL": "pillow", "sklearn": "scikit-learn", "yaml": "pyyaml"}
    names |= {"pillow_avif": "pillow-avif-plugin", "rattler": "py-rattler"}
    used = {name.partition(".")[0] for package in PACKAGES for _, name in imports(package)}
    used -= {*sys.stdlib_module_names, *PACKAGES, "detectron2", "fvcore"}
    assert {names.get(name, name.replace("_", "-")) for name in used} - declared == set()


def test_the_map_of_the_code_names_every_top_folder_and_no_other():
    page = (ROOT / "docs/development.md").read_text()
    named = set(re.findall(r"`((?:iod|captioner|ciic)/[\w/.]*)`", page))
    assert [name for name in named if not (ROOT / name).exists()] == []
    found = (path.parent for p in PACKAGES for path in (ROOT / p).glob("*/__init__.py"))
    assert {f"{folder.relative_to(ROOT).as_posix()}/" for folder in found} - named == set()


@pytest.mark.parametrize(
    ("module", "absent"),
    [("captioner.metrics", "torch"), ("ciic.cli", "numpy"), ("ciic.scenes.demo", "detectron2")],
)
def test_heavy_libraries_are_not_imported_indirectly(module, absent):
    done = python("-c", f"import sys, {module}; print({absent!r} in sys.modules)")
    assert done.stdout.strip() == "False", done.stderr


def test_no_module_shadows_the_standard_library():
    assert not {path.stem for path in (ROOT / "captioner").iterdir()} & sys.stdlib_module_names


def test_loading_a_model_leaves_pillows_warning_of_huge_images(fitted):
    script = """
import sys, warnings, ciic
from PIL import Image
with open(sys.argv[2], "rb") as file:
    content = file.read()
model = ciic.load(sys.argv[1])
assert model.caption(content) == model.caption(sys.argv[2]) == model.describe(content)["caption"]
Image.MAX_IMAGE_PIXELS = Image.open(sys.argv[2]).width ** 2 - 1
Image.open(sys.argv[2])
"""
    done = python("-c", script, fitted.run, next(fitted.scenes.images.iterdir()))
    assert done.returncode == 0, done.stderr
    assert "DecompressionBombWarning" in done.stderr

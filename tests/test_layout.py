"""The import rules, and what an installed copy can do."""

import ast
import os
import shutil
import sys

import pytest

from .support import QUICK, ROOT, python

FORBIDDEN = {
    "iod": {"captioner", "ciic"},
    "captioner": {"iod", "ciic", "detectron2", "fvcore"},
    "captioner/metrics": {"torch"},
    "captioner/modeling": {"h5py", "pathlib", "os", "json", "pickle"},
}


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_import_rules(folder):
    imported = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    assert imported
    assert not imported & FORBIDDEN[folder]


@pytest.mark.parametrize(
    ("module", "absent"),
    [("captioner.metrics", "torch"), ("ciic.cli", "numpy"), ("ciic.demo", "detectron2")],
)
def test_heavy_libraries_are_not_imported_indirectly(module, absent):
    done = python("-c", f"import sys, {module}; print({absent!r} in sys.modules)")
    assert done.stdout.strip() == "False", done.stderr


def test_no_module_shadows_the_standard_library():
    assert not {path.stem for path in (ROOT / "captioner").iterdir()} & sys.stdlib_module_names


def test_an_installed_wheel_runs_the_demo_offline_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("iod", "captioner", "ciic", "configs", "tools"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    built = python("-m", "pip", "install", *options, source)
    assert built.returncode == 0, built.stderr
    shutil.rmtree(source)
    packages = {path.name for path in site.iterdir() if "." not in path.name}
    assert packages == {"bin", "captioner", "ciic", "ciic_configs", "iod"}
    shipped = {path.relative_to(site / "ciic_configs") for path in site.rglob("*.yaml")}
    assert shipped == {
        path.relative_to(ROOT / "configs") for path in ROOT.glob("configs/**/*.yaml")
    }

    env = {**os.environ, "PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    where = python("-c", "import ciic; print(ciic.__file__)", cwd=tmp_path, env=env)
    assert where.stdout.startswith(str(site))
    done = python(site / "bin/ciic", "demo", "--scenes", 20, *QUICK, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "SceneAccuracy" in (tmp_path / "runs/demo/report.html").read_text()

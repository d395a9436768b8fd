"""What an installed copy can do."""

import os
import shutil

from .support import QUICK, ROOT, python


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

    assert (site / "ciic/starter/starter.safetensors").is_file()
    env = {**os.environ, "PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    where = python("-c", "import ciic; print(ciic.__file__)", cwd=tmp_path, env=env)
    assert where.stdout.startswith(str(site))
    done = python(site / "bin/ciic", "demo", "--scenes", 20, *QUICK, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    assert "SceneAccuracy" in (tmp_path / "runs/demo/report.html").read_text()

"""Which builds `make env` asks for, with a stand-in for the solver."""

import shutil

import pytest

from .support import ROOT, python

SOLVER = '#!/bin/sh\nfor last; do :; done\n/bin/cat "$last"\nexit 1\n'


@pytest.mark.parametrize(
    ("driver", "settings", "build"),
    [
        (0, {}, "cuda"),
        (0, {"CPU": "1"}, "cpu"),
        (9, {}, "cpu"),
        (9, {"CONDA_OVERRIDE_CUDA": "12.9"}, "cuda"),
    ],
)
def test_a_gpu_user_never_gets_cpu_builds_unasked(tmp_path, driver, settings, build):
    (tmp_path / "tools").mkdir()
    for name in ("tools/make_env.py", "environment.yml"):
        shutil.copy(ROOT / name, tmp_path / name)
    for name, text in {"micromamba": SOLVER, "nvidia-smi": f"#!/bin/sh\nexit {driver}\n"}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    done = python(tmp_path / "tools/make_env.py", env={"PATH": str(tmp_path), **settings})
    asked = [line.split()[1] for line in done.stdout.splitlines() if line.endswith(f" {build}*")]
    assert asked == ["pytorch", "torchvision", "detectron2"]
    assert (done.returncode, "CPU=1" in done.stderr) == (1, build == "cuda")

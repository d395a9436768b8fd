"""What an installed copy can do."""

import json
import os
import shutil

import pytest
import torch

from .encoders import save_detector
from .support import QUICK, ROOT, python


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    source, site = folder / "source", folder / "site"
    for name in ("iod", "captioner", "ciic", "configs", "tools"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site]
    built = python("-m", "pip", "install", *options, source)
    assert built.returncode == 0, built.stderr
    shutil.rmtree(source)
    return site


@pytest.fixture
def outside(site, tmp_path):
    """Runs Python offline, in a folder with the examples, against the installed copy."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    paths = os.pathsep.join(map(str, (site, tmp_path / "packages", ROOT / "tests/startup")))
    env = {**os.environ, "PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}

    def run(*arguments):
        done = python(*arguments, cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    return run


def test_an_installed_wheel_runs_the_demo_offline_outside_the_checkout(site, outside, tmp_path):
    packages = {path.name for path in site.iterdir() if "." not in path.name}
    assert packages == {"bin", "captioner", "ciic", "ciic_configs", "iod"}
    shipped = {path.relative_to(site / "ciic_configs") for path in site.rglob("*.yaml")}
    assert shipped == {
        path.relative_to(ROOT / "configs") for path in ROOT.glob("configs/**/*.yaml")
    }

    assert (site / "ciic/starter/starter.safetensors").is_file()
    assert outside("-c", "import ciic; print(ciic.__file__)").startswith(str(site))
    outside(site / "bin/ciic", "demo", "--scenes", 20, *QUICK)
    assert "SceneAccuracy" in (tmp_path / "runs/demo/report.html").read_text()


def test_the_plugins_of_the_examples_by_file_and_by_entry_point(site, outside, scenes, tmp_path):
    installed = tmp_path / "packages" / "mine-1.0.dist-info"
    installed.mkdir(parents=True)
    shutil.copy(ROOT / "examples/recurrent_captioner.py", installed.parent)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[ciic.plugins]\nmine = recurrent_captioner\n")
    fit = [site / "bin/ciic", "fit", "--captions", scenes.karpathy, "--images", scenes.images]
    fit += ["--preset", "tiny", "--json", "primary.grid=2", "xe.max_steps=2", "scst.max_steps=1"]
    settings = ["model.name=recurrent", "metrics=novelty", "scst.reward=verify"]
    settings += [f"plugins.verify.detector={save_detector(tmp_path / 'owl')}"]
    plugins = ["--plugin", "examples/novelty_metric.py", "--plugin", "examples/verify_reward.py"]
    metrics = json.loads(outside(*fit, "--out", "run", *plugins, *settings))
    assert "novelty" in metrics["stages"]["scst"]["val"].keys() & metrics["scores"].keys()
    layer = ["--plugin", "examples/gated_layer.py", "model.decoder_layer=gated", "scst.skip=true"]
    layer += ["--plugin", "examples/own_loss.py", "xe.losses=unlikelihood"]
    layer += ["--plugin", "examples/own_dictionaries.py", "dictionaries.linguistic=word_photos"]
    outside(*fit, "--out", "gated", *layer)
    assert (tmp_path / "gated/report.html").is_file()


def test_the_hook_builds_z_in_detectron2s_own_trainer(outside, fitted, tmp_path):
    plain = fitted.run / "detector/plain/detector.pth"
    (tmp_path / "plain.yaml").write_text(torch.load(plain, weights_only=True)["config"])
    # The photos of the run's own training split, so that both give one Z.
    boxes = json.loads(fitted.scenes.instances.read_text())
    boxes["images"] = [each for each in boxes["images"] if each["file_name"].startswith("train")]
    kept = {image["id"] for image in boxes["images"]}
    boxes["annotations"] = [each for each in boxes["annotations"] if each["image_id"] in kept]
    for each in boxes["annotations"]:
        # detectron2's own loader would round whole numbers down as it scales them.
        each["bbox"] = list(map(float, each["bbox"]))
    (tmp_path / "boxes.json").write_text(json.dumps(boxes))
    settings = ["MODEL.WEIGHTS", plain, "SOLVER.MAX_ITER", 2, "OUTPUT_DIR", "out"]
    outside(
        "examples/detectron2_trainer.py",
        "plain.yaml",
        "boxes.json",
        fitted.scenes.images,
        *settings,
    )
    theirs, ours = (
        torch.load(path, weights_only=False)["model"]["roi_heads.box_predictor.dictionary"]
        for path in (
            tmp_path / "out/model_final.pth",
            plain.parents[1] / "interventional/detector.pth",
        )
    )
    torch.testing.assert_close(theirs, ours, atol=1e-4, rtol=1e-4)

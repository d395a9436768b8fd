"""Record a release's interface, and a tiny run that it trained.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py tests/released/COMMIT
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import interface

import ciic
from captioner.checkpoint import Checkpoint
from ciic.cli import main
from ciic.scenes import write_scenes

DATA = ["--captions", "run/scenes/karpathy.json", "--images", "run/scenes/images"]
DATA += ["--instances", "run/scenes/instances.json"]
# Narrow enough for the size limit, and trained long enough to tell its photos apart.
SETTINGS = [
    *("MODEL.RESNETS.STEM_OUT_CHANNELS=4", "MODEL.ROI_BOX_HEAD.FC_DIM=16", "SOLVER.MAX_ITER=400"),
    *("MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION=3", "IOD.REGIONS.COUNT=3", "primary.grid=2"),
    *("model.width=8", "model.heads=2", "model.ffn_width=8", "model.decoder_layers=1"),
    *("grounded=true", "device=cpu", "xe.epochs=400", "xe.lr=0.02", "xe.batch_size=4"),
    *("xe.schedule=constant", "xe.validate_epochs=400", "scst.batch_size=4"),
]
FIT = ["fit", *DATA, "--preset", "tiny", "--out", "run", *SETTINGS]
LONGER = {"scst": "scst.epochs=2", "xe": "xe.epochs=401"}
STUDY = ["study", "--data", "scenes", "--variants", "base", "--seeds", "1", "--out", "study"]
STUDY += ["scenes.train=120", "scenes.val_pairs=3", "scenes.test_pairs=12", "model.width=32"]
# Left out for their size, or because they hold the machine's name or paths.
LEFT_OUT = ("model_*.pth", "initial.pth", "last_checkpoint", "log.txt", "report.html", ".*", "work")


def run(arguments):
    assert main(arguments) == 0


def weights_moved(before, stage):
    """How far a stage's weights are from those of the run `before`."""
    old, new = (Checkpoint.load(Path(r, "captioner", stage, "last.pt")) for r in (before, "run"))
    pairs = zip(old.model.parameters(), new.model.parameters(), strict=True)
    return {"step": new.step, "distance": sum((a - b).square().sum().item() for a, b in pairs)}


def record(out):
    scenes = write_scenes(Path("run/scenes"), {"train": 8, "val": 2, "test": 2})
    scenes.captions.unlink()
    run(FIT)
    run(STUDY)
    for path in Path("run/detector").rglob("*"):
        if path.name.startswith(("events.", "metrics.json")):
            path.unlink()
    for path in Path("run").rglob("events.*"):
        path.rename(path.with_name("events.out.tfevents.0"))
    shutil.copytree("run", out / "run", ignore=shutil.ignore_patterns(*LEFT_OUT))
    shutil.copytree("study/test/results", out / "study/test/results")

    model, photos = ciic.load("run"), sorted(scenes.images.iterdir())
    expected = {
        "fit": FIT,
        "longer": LONGER,
        "study": STUDY,
        "captions": {photo.name: model.alternatives(photo, 1)[0] for photo in photos},
        "study scores": json.loads(Path("study/test/summary.json").read_text())["variants"],
    }
    expected["trained on"] = {}
    for stage, setting in LONGER.items():
        run([*FIT, LONGER["scst"], setting])
        expected["trained on"][stage] = weights_moved(out / "run", stage)
    (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    # One line for each module, command and config.
    parts = [
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in sorted(found.items()))
        for part, found in interface.whole().items()
    ]
    (out / "interface.json").write_text("{" + "\n},\n".join(parts) + "\n}}\n")


if __name__ == "__main__":
    print("Recording", Path(ciic.__file__).parent)
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        record(target)

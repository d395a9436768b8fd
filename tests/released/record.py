"""Record what a release's manual shows, and a tiny file of each format that the release writes.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/record.py tests/released/COMMIT

Files that are recorded already stay as they are.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import interface
import torch
import transformers as tf

import ciic
from captioner.checkpoint import Checkpoint
from captioner.storage.digests import file_digest
from captioner.storage.tensor_files import write_tensors
from ciic.cleaning.decisions import Decision, Decisions
from ciic.cli import main
from ciic.grounded.naming.lists import Wording
from ciic.grounded.naming.names import Names
from ciic.judges.calibration import Calibration
from ciic.runs.loading import NAMES_FORMAT
from ciic.scenes.dataset import write_scenes

DATA = ["--captions", "run/scenes/karpathy.json", "--images", "run/scenes/images"]
DATA += ["--instances", "run/scenes/instances.json"]
# Narrow enough for the size limit, and trained long enough to tell its photos apart.
SETTINGS = [
    *("primary.backbone=eye", "primary.grid=2", "primary.precision=float32", "SOLVER.MAX_ITER=100"),
    *("MODEL.FPN.OUT_CHANNELS=8", "MODEL.ROI_BOX_HEAD.FC_DIM=8", "IOD.REGIONS.COUNT=3"),
    *("MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION=2", "dictionaries.word_size=4", "data.min_count=1"),
    *("model.width=8", "model.heads=2", "model.ffn_width=8", "model.decoder_layers=1"),
    *("model.dropout=0", "model.input_dropout=0", "precision=float32", "decode.beam_size=4"),
    *("device=cpu", "xe.epochs=400", "xe.lr=0.02", "xe.batch_size=4", "xe.weight_decay=0"),
    *("xe.schedule=constant", "scst.skip=false", "scst.epochs=1", "scst.batch_size=4"),
]
FIT = ["fit", *DATA, "--preset", "siglip", "--out", "run", *SETTINGS]
LONGER = {"scst": "scst.epochs=2", "xe": "xe.epochs=401"}
JOB = ["caption", "--model", "model.safetensors", "--device", "cpu", "--out", "job.csv"]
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


def record_files(out):
    scenes = write_scenes(Path("run/scenes"), {"train": 8, "val": 2, "test": 2})
    scenes.captions.unlink()
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    config = tf.SiglipVisionConfig(**sizes, num_hidden_layers=3, image_size=64, patch_size=16)
    tf.SiglipVisionModel(config).save_pretrained("eye")
    tf.SiglipImageProcessor(size={"height": 64, "width": 64}).save_pretrained("eye")
    run(FIT)
    run(["export", "--model", "run", "--out", "model.safetensors"])
    run([*JOB, *map(str, sorted(scenes.images.iterdir())[:5])])
    out.mkdir(exist_ok=True)
    for name in ("model.safetensors", "job.csv", "job.csv.job.json", "job.csv.job.log"):
        shutil.copy(name, out)
    run(STUDY)
    for path in Path("run/detector").rglob("*"):
        if path.name.startswith(("events.", "metrics.json")):
            path.unlink()
    shutil.rmtree("run/captioner/scst/tensorboard")
    for path in Path("run").rglob("events.*"):
        path.rename(path.with_name("events.out.tfevents.0"))
    shutil.copytree("run", out / "run", ignore=shutil.ignore_patterns(*LEFT_OUT))
    shutil.copytree("study/test/results", out / "study/test/results")

    # The run's encoder has no text tower, so these lie beside it.
    names = Names(
        [Wording("noun", "a cup", "", "", 5.0), Wording("noun", "a mug", "", "cup", 4.0)],
        torch.eye(2, 8),
        torch.tensor([3.0, 1.0]),
    )
    write_tensors(out / "names.pt", *NAMES_FORMAT, names.payload())

    model, photos = ciic.load("run"), sorted(scenes.images.iterdir())
    exported = ciic.load("model.safetensors").describe(photos)
    expected = {
        "fit": FIT,
        "longer": LONGER,
        "study": STUDY,
        "job": JOB,
        "rows": dict(zip((p.name for p in photos), model.describe(photos), strict=True)),
        "exported rows": dict(zip((p.name for p in photos), exported, strict=True)),
        "captions": {photo.name: model.alternatives(photo, 1)[0] for photo in photos},
        "study scores": json.loads(Path("study/test/summary.json").read_text())["variants"],
    }
    expected["trained on"] = {}
    for stage, setting in LONGER.items():
        run([*FIT, LONGER["scst"], setting])
        expected["trained on"][stage] = weights_moved(out / "run", stage)
    (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def record_review(out):
    """A kept edit, a dropped row and an undone one, and a calibration."""
    decisions = Decisions(out / "job.csv.review.jsonl", required=False)
    photos = sorted((out / "run/scenes/images").iterdir())[:3]
    keys = [(file_digest(photo), "A cup and a piano.") for photo in photos]
    for photo, key, is_dropped in zip(photos, keys, (False, True, True), strict=True):
        decisions.add(key, photo.name, Decision(photo.name, key[1], "A cup.", is_dropped, (6,)))
    decisions.add(keys[2], photos[2].name, None)
    weights = {"object": {"judge": 0.5, "bias": -1.0}}
    Calibration(["a detector", "a judge"], weights, 0.75).save(out / "calibration.json")


def record_interface(checkout, out):
    pages = [checkout / "README.md", *checkout.glob("docs/*.md")]
    shown = interface.shown_in("\n".join(page.read_text() for page in pages))
    # One line for each name, command and setting.
    parts = [
        f'"{part}": {{\n' + ",\n".join(json.dumps({k: v})[1:-1] for k, v in sorted(found.items()))
        for part, found in shown.items()
    ]
    (out / "interface.json").write_text("{" + "\n},\n".join(parts) + "\n}}\n")


if __name__ == "__main__":
    print("Recording", Path(ciic.__file__).parent)
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        if not (target / "expected.json").exists():
            record_files(target)
            record_review(target)
        record_interface(Path(ciic.__file__).parent.parent, target)

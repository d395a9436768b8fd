"""Generated scenes through every stage, offline."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from captioner.errors import InputError
from captioner.storage.locks import lock_folder
from captioner.storage.reading import read_json

from ..formats.annotations import read_splits
from ..formats.instances import read_instances
from ..formats.results import read_results
from ..pipeline import run_stages
from ..runs.detector.source import INSTALL_COMMAND, DetectorSource, has_detectron2
from ..runs.folder import RunFolder
from ..runs.presets import load_preset
from . import SceneFiles, is_accurate, scene_accuracy, write_scenes

logger = logging.getLogger(__name__)

_SHOWN = 8


def run_demo(out: Path, scenes: int, overrides: Sequence[str] = ()) -> str:
    """Train on `scenes` scenes, and return a text of unseen scenes' captions beside the truth."""
    if scenes < 10:
        raise InputError(f"--scenes must be 10 or more, not {scenes}.")
    preset = load_preset("tiny", overrides)
    run, files = RunFolder(out), SceneFiles.under(out / "scenes")
    counts = {"train": scenes, "val": max(2, scenes // 15), "test": max(2, scenes // 7)}
    with lock_folder(out):
        if not files.karpathy.exists():
            logger.info("Drawing %d scenes in %s.", sum(counts.values()), files.images)
            write_scenes(files.images.parent, counts)
    splits = read_splits(files.karpathy)
    if len(splits["train"]) != scenes:
        raise InputError(
            f"{out}: holds a demo of {len(splits['train'])} scenes. Choose another --out."
        )
    instances = read_instances(files.instances)
    objects = instances.objects(splits["test"])
    if not (two_views := has_detectron2()):
        logger.warning(
            "detectron2 is not installed, so the demo skips the detector and runs the captioner "
            "on one view. For the whole method: %s",
            INSTALL_COMMAND,
        )

    def accuracy(captions: Mapping[str, str]) -> dict[str, float]:
        return {"SceneAccuracy": scene_accuracy(captions, objects)}

    source = DetectorSource(files.instances if two_views else None)
    run_stages(files.karpathy, files.images, run, preset, source, accuracy)

    captions, scores = read_results(run.results), read_json(run.metrics)["scores"]
    lines = []
    for image in splits["test"][:_SHOWN]:
        caption, present = captions[image.id], objects[image.id]
        lines += [
            str(files.images / image.file),
            f"  model: {caption}  [{'right' if is_accurate(caption, present) else 'wrong'}]",
            f"  truth: {image.captions[0]}  (objects: {', '.join(present)})",
        ]
    lines += [
        "",
        f"SceneAccuracy {scores['SceneAccuracy']:.1f} on {len(captions)} unseen scenes: the "
        "share of captions that name two or more objects present and none absent.",
        f"Report: {run.report}",
    ]
    return "\n".join(lines)

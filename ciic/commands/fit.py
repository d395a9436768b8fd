"""Run every stage on your photos. Run it again, and it goes on where it stopped."""

import argparse
from pathlib import Path

from ..runs.detector.source import DetectorSource
from ..runs.folder import RunFolder
from .options import PRESETS, add_allow_pickle, add_json, add_overrides, add_trained_on, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--captions", required=True, type=Path, metavar="F", help="a caption file")
    add("--images", type=Path, metavar="DIR", help="the photos, unless the captions hold them")
    add("--out", required=True, type=Path, metavar="RUN", help="the run folder")
    add("--instances", metavar="F", help="boxes (COCO, YOLO or VOC) to train the detector on")
    add("--detector", metavar="PATH", help="a detector trained elsewhere: a run folder or weights")
    add("--preset", choices=PRESETS, help="default: siglip, or that of a run that has begun")
    add(
        "--from",
        dest="from_model",
        metavar="starter|RUN|FILE|NAME",
        help="fine-tune this model, in place of a preset",
    )
    add("--config", metavar="F", help="a captioner config, in place of the preset's")
    add("--detector-config", metavar="F", help="a detector config: to train, or for bare weights")
    add_trained_on(parser)
    add_allow_pickle(parser)
    add_json(parser)
    add_overrides(parser, "xe.epochs=5, primary.size=224, SOLVER.MAX_ITER=500")


def run(args: argparse.Namespace) -> None:
    from captioner.storage.reading import read_json

    from ..pipeline import choose_settings, run_stages
    from ..scores.layouts import scores_table

    folder = RunFolder(args.out)
    source = DetectorSource(
        args.instances, args.detector, args.detector_config, args.allow_pickle, args.trained_on
    )
    preset, origin = choose_settings(
        folder, args.preset, args.overrides, args.config, args.from_model
    )
    run_stages(args.captions, args.images, folder, preset, source, origin=origin)
    metrics = read_json(folder.metrics)
    if args.json:
        print_json(metrics)
        return
    print(
        f"The {metrics['selected'].upper()} model on {metrics['images']} {metrics['split']} photos:"
    )
    systems = {"before": metrics["before"], "after": metrics} if origin else None
    print(scores_table(systems or {metrics["selected"]: metrics}).render("text"), end="")
    print(f"Report: {folder.report}")

"""Train the interventional detector: whichever of its three stages are missing."""

import argparse
import logging
import multiprocessing
import signal
from pathlib import Path

from captioner.runtime.console import run_command
from captioner.runtime.signals import on_signals

from ..runs.detector.source import require_detectron2
from .options import add_allow_pickle, add_json, add_trained_on, print_json

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # detectron2's own flags, written out so that the help needs no detectron2.
    add = parser.add_argument
    add("--config-file", required=True, metavar="F", help="a YAML file, or a name such as iod_R101")
    add(
        "--resume",
        action="store_true",
        help="accepted, but not needed: an unfinished stage always goes on",
    )
    add(
        "--eval-only", action="store_true", help="only score MODEL.WEIGHTS, or the trained detector"
    )
    add(
        "--from",
        dest="plain",
        type=Path,
        metavar="DETECTOR",
        help="a trained Faster R-CNN to take as the first stage: ours, or detectron2's weights",
    )
    add(
        "--detector-config",
        metavar="F",
        help="the config that bare weights were trained with (default: config.yaml beside them)",
    )
    add_trained_on(parser)
    add("--num-gpus", type=int, default=1, metavar="N", help="on each machine")
    add("--num-machines", type=int, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N")
    add("--dist-url", default="auto", help="tcp://HOST:PORT of the first machine, for several")
    add_allow_pickle(parser)
    add_json(parser)
    add("opts", nargs="*", metavar="KEY VALUE", help="as in SOLVER.MAX_ITER 500")


def run(args: argparse.Namespace) -> None:
    require_detectron2("Training the detector")
    import torch
    from detectron2.engine import launch
    from torch.multiprocessing.spawn import ProcessExitedException

    from captioner.errors import InputError

    if args.num_gpus * args.num_machines <= 1:
        return _work(args)
    if torch.cuda.device_count() < args.num_gpus:
        found = torch.cuda.device_count()
        raise InputError(f"--num-gpus is {args.num_gpus}, but this machine has {found}.")
    machines = (args.num_gpus, args.num_machines, args.machine_rank, args.dist_url)
    try:
        with on_signals(_pass_on):
            launch(_worker, *machines, (args,))
    except ProcessExitedException as error:
        # The worker has said why.
        raise SystemExit(error.exit_code if error.exit_code > 0 else str(error)) from None


def _pass_on(number: int) -> None:
    # The terminal sends Ctrl-C to the workers itself.
    if number == signal.SIGTERM:
        for worker in multiprocessing.active_children():
            worker.terminate()


def _worker(args: argparse.Namespace) -> None:
    if status := run_command(lambda: _work(args)):
        raise SystemExit(status)


def _work(args: argparse.Namespace) -> None:
    from detectron2.utils import comm

    from captioner.runtime.processes import require_shared

    from ..formats.overlap import count_overlap, describe_overlap
    from ..runs.detector import training
    from ..runs.detector.data import register_data
    from ..runs.detector.start import StartOptions, open_start
    from ..views.detector import load_config

    cfg = load_config(args.config_file, args.opts, allow_pickle=args.allow_pickle)
    options = StartOptions(args.plain, args.detector_config, args.trained_on, args.allow_pickle)
    start = open_start(cfg, args.config_file, args.opts, options)
    require_shared(Path(cfg.OUTPUT_DIR), comm.all_gather, leads=comm.is_main_process())
    splits = register_data(cfg)
    if args.eval_only:
        if start and not start.intervenes:
            cfg.MODEL.ROI_HEADS.NAME = "StandardROIHeads"
        scores = {"detector": training.score(cfg, allow_pickle=args.allow_pickle)}
    else:
        scores = training.train(cfg, start, allow_pickle=args.allow_pickle)
    if comm.is_main_process():
        overlap = count_overlap(start.trained_on, splits or {}) if start else {}
        if leak := describe_overlap(overlap, cfg.MODEL.WEIGHTS):
            logger.warning("%s", leak)
        if args.json:
            print_json(scores)
        else:
            print(training.describe_ap(scores))

"""Small models and inputs that several test files build."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch

from captioner.config import load_config
from captioner.modeling.inputs import CaptionBatch, ImageBatch, ViewBatch
from captioner.modeling.model import CIIC, Tables

ROOT = Path(__file__).resolve().parent.parent
QUICK_CAPTIONER = ["xe.epochs=4", "xe.warmup_steps=2", "xe.lr=0.005"]
QUICK = ["SOLVER.MAX_ITER=8", *QUICK_CAPTIONER]
VARIANTS = ["paper", "released", "ablations/base", "ablations/itd_glove", "ablations/uft"]
WIDTHS = {"primary": 7, "iod": 5}


class Done(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def small_model(preset="paper", words=11, *overrides):
    """A float64 model in evaluation mode, with every weight random so that none hides a fault."""
    sizes = ["width=16", "heads=4", "ffn_width=24", "encoder_layers=2", "decoder_layers=2"]
    config = load_config(preset, [*(f"model.{size}" for size in sizes), *overrides])
    glove = config.model.words == "glove"
    vectors = torch.randn(words, 6) if glove else None
    tables = Tables(vectors, torch.randn(3, 5), torch.randn(4, 6) if glove else None)
    model = CIIC(config, words, WIDTHS, tables).double().eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def random_images(*counts):
    """One (primary, iod) pair of features for each (M, N)."""
    return [(torch.randn(m, 7).double(), torch.randn(n, 5).double()) for m, n in counts]


def batch_of(images):
    return ImageBatch(*(ViewBatch.of(view) for view in zip(*images, strict=True)))


def word_log_probabilities(model, image, caption):
    """log p of each of a caption's ids, from one uncached pass over that caption alone."""
    logits = model(batch_of([image]), CaptionBatch.of([[caption]]).inputs)
    return logits.log_softmax(dim=1)[range(len(caption)), list(caption)]


def save_json(path, value):
    path.write_text(json.dumps(value))
    return path


def python(*arguments, cwd=ROOT, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)


def torchrun(processes):
    """Arguments for `python` that start this many processes, which meet on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    meeting = ["--master-addr", "127.0.0.1", "--master-port", port]
    return ["-m", "torch.distributed.run", "--nproc-per-node", processes, *meeting]

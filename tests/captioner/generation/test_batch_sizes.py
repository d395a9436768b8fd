"""Validation and `predict` take as many stored images at once as a GPU's memory allows."""

import threading
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from captioner.checkpoint import Checkpoint, ViewInfo
from captioner.config import load_config
from captioner.data.batches import Views
from captioner.data.images import CaptionedImage
from captioner.data.store import Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.data.vocabulary import Vocabulary
from captioner.errors import InputError
from captioner.generation import batch_sizes
from captioner.generation.decoding import Decoding
from captioner.generation.stored import StoreCaptioner, caption_images
from captioner.modeling.encoder import UFTEncoder
from captioner.modeling.model import CIIC, Tables
from captioner.runtime.ahead import one_ahead
from captioner.runtime.processes import Group
from captioner.training import validation
from captioner.training.trainer import train
from ciic.diagnostics.effects import effects_on
from tests.simulated_device import DEVICE, simulated_gpu

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")


def stored(folder, count, *settings, regions=(4, 6), words=50):
    """An untrained model with ragged stores of so many images, and those images."""
    sizes = ["model.width=32", "model.ffn_width=128", "model.encoder_layers=1"]
    sizes += ["model.decoder_layers=2", "decode.max_words=6", "precision=float32"]
    config = load_config("paper", [*sizes, *settings])
    random, vocabulary = np.random.default_rng(0), Vocabulary([f"w{k}" for k in range(words)])
    texts = [tuple(map(vocabulary.decode, random.integers(4, 50, (5, 9)))) for _ in range(count)]
    images = [CaptionedImage(str(n), "", "val", each, each) for n, each in enumerate(texts)]
    for name, most in zip(("primary", "iod"), regions, strict=True):
        writer = StoreWriter(folder / f"{name}.h5", Provenance(name, ""))
        for image in images:
            rows = most - int(image.id) % 2
            writer.add(image.id, Regions(random.random((rows, 64)), np.zeros((rows, 4)), (9, 9)))
        writer.finish()
        setattr(config.data, name, str(writer.path))
    infos = {name: ViewInfo(64, name, "") for name in ("primary", "iod")}
    model = CIIC(config, len(vocabulary), dict.fromkeys(infos, 64), Tables(None, torch.rand(5, 8)))
    return StoreCaptioner(Checkpoint(config, vocabulary, infos, model), Views(config)), images


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each of the encoder's passes."""
    sizes, forward = [], UFTEncoder.forward
    monkeypatch.setattr(UFTEncoder, "forward", lambda m, x: sizes.append(len(x)) or forward(m, x))
    return sizes


@pytest.mark.parametrize(
    ("setting", "free", "expected"),
    [
        ("decode.batch_size=null", 2**33, [70, 70]),
        ("decode.batch_size=null", 2**24, [64, 6, 16, 16, 16, 16, 6]),
        ("decode.batch_size=40", 2**33, [40, 30] * 2),
    ],
)
def test_a_gpu_validates_in_batches_that_fit_with_a_cpus_results(
    tmp_path, passes, setting, free, expected
):
    member, images = stored(tmp_path, 70, setting)
    on_cpu = validation.validate(member, images, Group(torch.device("cpu")))
    assert max(passes) <= 50
    passes.clear()
    with simulated_gpu(free_bytes=free):
        member.checkpoint.model.to(DEVICE)
        found = validation.validate(member, images, Group(DEVICE))
    assert passes == expected
    assert found.evaluation.captions == on_cpu.evaluation.captions
    assert found.loss == pytest.approx(on_cpu.loss)


def test_samples_do_not_depend_on_the_free_memory(tmp_path):
    member, images = stored(tmp_path, 60)
    found = []
    for free in (2**20, 2**33):
        with simulated_gpu(free_bytes=free):
            member.checkpoint.model.to(DEVICE)
            found.append(caption_images([member], images, Decoding(top_p=0.9)))
    assert found[0] == found[1]


def test_predict_fills_a_gpu_whatever_size_the_model_has_stored(configure, cli, passes, tmp_path):
    train(config := configure("xe.max_steps=1", "decode.batch_size=50"), "xe")
    command = ["predict", "--model", config.out, "--split", "all", "--device", DEVICE]
    passes.clear()
    with simulated_gpu():
        assert cli(*command, "--out", tmp_path / "a.json").status == 0
        assert cli(*command, "--out", tmp_path / "b.json", "--batch-size", 30).status == 0
    assert passes == [54, 30, 24]


class PeakMemory(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        if not operation.is_view:
            tensors = [each for each in tree_leaves(result) if isinstance(each, torch.Tensor)]
            self.live |= {each.untyped_storage() for each in tensors}
            self.peak = max(self.peak, sum(each.nbytes() for each in self.live))
        return result


@pytest.mark.parametrize(
    ("setting", "regions", "words"),
    [("decode.beam_size=3", (36, 100), 3000), ("decode.beam_size=32", (200, 10), 50)],
)
def test_the_estimate_of_memory_is_above_the_peak_and_not_far(
    tmp_path, monkeypatch, setting, regions, words
):
    member, images = stored(
        tmp_path, 16, setting, "decode.max_words=20", regions=regions, words=words
    )
    estimates = []
    for module in (batch_sizes, validation):
        monkeypatch.setattr(module, "images_that_fit", lambda _, n: estimates.append(n) or 16)
    for work in (lambda m, i: caption_images([m], i), validation.xe_losses, effects_on):
        with simulated_gpu():
            member.checkpoint.model.to(DEVICE)
            with PeakMemory() as memory:
                work(member, images)
        assert memory.peak < 16 * estimates[-1] < 10 * memory.peak


def test_the_next_batch_is_read_meanwhile_and_its_error_comes_in_its_turn():
    begun = threading.Event()

    def read(indices):
        if indices == [1]:
            begun.set()
            raise InputError("damaged")
        return indices

    batches = one_ahead(read, [[0], [1]])
    assert (next(batches), begun.wait(60)) == ([0], True)
    with pytest.raises(InputError, match="damaged"):
        next(batches)

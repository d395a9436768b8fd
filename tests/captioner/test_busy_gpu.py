"""What keeps a GPU waiting can be counted on a CPU: operations, casts, reads and compilations."""

import functools
import random

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.utils._python_dispatch import TorchDispatchMode

from captioner.checkpoint import Checkpoint
from captioner.config import load_config
from captioner.data.batches import Batch
from captioner.data.vocabulary import END, Vocabulary
from captioner.generation.inference import Search
from captioner.generation.search import beam_search, hypotheses_of, sample, search_to_the_limit
from captioner.modeling.inputs import CaptionBatch
from captioner.modeling.model import CIIC, Tables
from captioner.runtime.devices import using_tf32
from captioner.runtime.processes import Group
from captioner.runtime.trees import map_tensors
from captioner.training import trainer
from captioner.training.objectives import CrossEntropy
from captioner.training.replayed_step import ReplayedStepper
from captioner.training.step import Stepper
from captioner.training.trainer import train
from tests.support import CAPTIONS, VARIANTS, WIDTHS, batch_of, random_images, small_model


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if not operation.is_view:
            self.calls.append((operation.__name__, arguments))
        return operation(*arguments, **(options or {}))


@pytest.fixture
def graphs(monkeypatch):
    """Traced for real, but without generating code, which needs a compiler and minutes."""
    torch._dynamo.reset()
    counter = CompileCounter()
    whole = functools.partial(torch.compile, backend=counter, fullgraph=True)
    monkeypatch.setattr(torch, "compile", whole)
    return counter


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_word_of_the_papers_search_takes_170_operations_and_casts_no_weight(dtype):
    config = load_config("paper", ["precision=float32", "model.width=16", "model.ffn_width=24"])
    model = CIIC(config, 600, WIDTHS, Tables(None, torch.rand(80, 1024))).eval()
    model.decoder.output.bias.detach()[END], model.search_dtype = -50, dtype
    images, seen = batch_of(random_images((3, 2), (1, 4))), []
    for words in (4, 4, 5):
        with Operations() as operations:
            beam_search(model, images, 3, words)
        seen.append(operations.calls)
    assert 100 < len(seen[2]) - len(seen[1]) <= 170
    casts = [[a[0].shape for name, a in calls if name.startswith("_to_copy")] for calls in seen[1:]]
    # The positions' waves, and the logits.
    assert casts[1][len(casts[0]) :] == ([(6, 16), (6, 600)] if dtype else [])


def test_the_reduced_copy_follows_a_fused_optimisers_step():
    model, images = small_model().float(), batch_of(random_images((3, 2), (1, 4), (2, 2)))
    stepper = Stepper(
        model, load_config("paper", ["precision=float32"]), "xe", Group(torch.device("cpu"))
    )
    model.search_dtype = torch.bfloat16
    before = beam_search(model, images, 2, 5)
    stepper(CrossEntropy(), [Batch([0, 1, 2], images, CaptionBatch.of(CAPTIONS))], [1.0], 0.1)
    fresh = small_model().float()
    fresh.load_state_dict(model.state_dict())
    fresh.search_dtype = torch.bfloat16
    assert before != beam_search(model, images, 2, 5) == beam_search(fresh, images, 2, 5)


@pytest.mark.parametrize("temperature", [None, 0.7])
def test_a_search_to_the_limit_finds_what_the_ordinary_one_does(temperature, monkeypatch):
    model, images = small_model("released", 7), batch_of(random_images((3, 2), (1, 4), (2, 2)))
    draws = torch.rand(4, 1)
    monkeypatch.setattr(torch, "rand", lambda images, *_, **__: draws.repeat(images, 1, 1))
    for _ in range(4):
        model.decoder.output.bias.detach()[END] += 0.7
        if temperature:
            expected = sample(model, images, 4, 9, temperature=temperature)
        else:
            expected = beam_search(model, images, 4, 9, n_best=4)
        found = hypotheses_of(*search_to_the_limit(model, images, 4, 9, temperature))
        assert [sorted(image) for image in found] == [
            [(h.ids, pytest.approx(h.log_probability)) for h in sorted(image)] for image in expected
        ]


@pytest.mark.parametrize("on_gpu", [False, True])
def test_each_layer_is_compiled_whole_and_neither_search_nor_validation_is(
    configure, graphs, on_gpu, monkeypatch
):
    if on_gpu and torch.cuda.is_available():
        pytest.skip("there is a real GPU")
    settings = ["model.decoder_layers=2", "xe.max_steps=1", "scst.max_steps=6", "scst.batch_size=6"]
    settings += ["scst.validate_steps=2", "scst.candidates=2", "decode.max_words=5", "device=cpu"]
    train(configure(*settings), "xe")
    if on_gpu:
        # The stand-in cannot see through the compiler, so these are a GPU's steps, unrecorded.
        monkeypatch.setattr(trainer, "build_stepper", ReplayedStepper)
        monkeypatch.setattr("captioner.runtime.graphs.MOST_GRAPHS", 0)
    train(configure(*settings, "compile=true"), "scst")
    # A GPU's search has the encoder once more, without gradients.
    assert graphs.frame_count == (3 if on_gpu else 2)


@pytest.mark.parametrize("preset", VARIANTS[:2])
def test_buckets_change_no_logit_and_no_gradient(preset):
    model = small_model(preset, 11, "model.whole=true")
    batch = Batch([], batch_of(random_images((3, 1), (2, 6), (5, 2))), CaptionBatch.of(CAPTIONS))
    batches = batch, batch.padded()
    plain, padded = (model(each.images, each.captions.inputs) for each in batches)
    assert len(padded) > len(plain)
    torch.testing.assert_close(padded[: len(plain)], plain)
    losses = (CrossEntropy(0.1)(model, each).loss for each in batches)
    gradients = (torch.autograd.grad(loss, list(model.parameters())) for loss in losses)
    torch.testing.assert_close(*gradients)


def test_batches_like_cocos_have_a_few_shapes():
    draw, shapes = random.Random(0), set()
    for _ in range(200):
        images = batch_of(random_images(*((draw.randint(10, 60), 100) for _ in range(10))))
        counts = draw.choices([5, 6], [99, 1], k=10)
        captions = [[[4] * min(17, round(draw.gauss(11.5, 2.4))) for _ in range(n)] for n in counts]
        padded = Batch([], images, CaptionBatch.of(captions)).padded()
        shapes.add(repr(map_tensors(padded, lambda tensor: tensor.shape)))
    assert len(shapes) <= 4


@pytest.mark.parametrize("own", ["ieee", "tf32"])
def test_tf32_leaves_a_programs_own_precision(own, monkeypatch):
    monkeypatch.setattr(matmul := torch.backends.cuda.matmul, "fp32_precision", own)
    with using_tf32(True):
        assert matmul.fp32_precision == "tf32"
    assert matmul.fp32_precision == own


def test_tf32_holds_within_a_step_and_is_then_put_back():
    model, seen = small_model().float(), []
    config = load_config("paper", ["precision=float32", "tf32=true"])
    model.decoder.register_forward_hook(
        lambda *_: seen.append(torch.backends.cuda.matmul.allow_tf32)
    )
    images = batch_of(random_images((3, 1), (2, 6), (5, 2)))
    stepper = Stepper(model, config, "xe", Group(torch.device("cpu")))
    stepper(CrossEntropy(), [Batch([0, 1, 2], images, CaptionBatch.of(CAPTIONS))], [1.0], 0.1)
    Search([Checkpoint(config, Vocabulary(list("abcdefg")), {}, model)]).candidates(images)
    assert (set(seen), len(seen) > 1, torch.backends.cuda.matmul.allow_tf32) == (
        {True},
        True,
        False,
    )

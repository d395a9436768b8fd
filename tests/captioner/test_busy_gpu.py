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
from captioner.generation.decoding import Decoding
from captioner.generation.inference import Search
from captioner.generation.search import beam_search, sample
from captioner.modeling.inputs import CaptionBatch
from captioner.modeling.model import CIIC, Tables
from captioner.runtime.devices import using_tf32
from captioner.runtime.processes import Group
from captioner.runtime.trees import map_tensors
from captioner.training.buckets import bucketed
from captioner.training.objectives import CrossEntropy
from captioner.training.step import Stepper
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
    config = load_config("paper", ["model.width=16", "model.ffn_width=24"])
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
    stepper = Stepper(model, load_config("paper"), "xe", Group(torch.device("cpu")))
    model.search_dtype = torch.bfloat16
    before = beam_search(model, images, 2, 5)
    stepper(CrossEntropy(), [Batch([0, 1, 2], images, CaptionBatch.of(CAPTIONS))], [1.0], 0.1)
    fresh = small_model().float()
    fresh.load_state_dict(model.state_dict())
    fresh.search_dtype = torch.bfloat16
    assert before != beam_search(model, images, 2, 5) == beam_search(fresh, images, 2, 5)


@pytest.mark.parametrize(
    "options", [{}, {"length_penalty": 1.0, "no_repeat": 2, "banned": "a b,c", "n_best": 2}]
)
def test_static_search_is_one_graph_for_20_batches_and_gives_the_same_captions(options, graphs):
    model, draw = small_model("paper", 11, "model.decoder_layers=1"), random.Random(0)
    config = load_config("paper", ["decode.max_words=7"])
    checkpoint, lengths = Checkpoint(config, Vocabulary(list("abcdefg")), {}, model), set()
    for size in [4, *draw.choices(range(1, 5), k=19)]:
        images = batch_of(random_images(*((draw.randint(1, 70), 2) for _ in range(size))))
        model.decoder.output.bias.detach()[END] = draw.uniform(-3, 3)
        plain, static = (
            Search([checkpoint], Decoding.of(**options), compile=on).hypotheses(images)
            for on in (False, True)
        )
        assert static == [[(h.ids, pytest.approx(h.log_probability)) for h in i] for i in plain]
        lengths |= {len(image[0].ids) for image in plain}
    assert (graphs.frame_count, len(lengths) > 1) == (1, True)


def test_static_samples_carry_their_own_scores(graphs):
    model, images = small_model("released", 7), batch_of(random_images((3, 2), (1, 4)))
    model.compiles_search = True
    for _ in range(3):
        found = sample(model, images, 4, 6)
        batch = CaptionBatch.of([[h.ids for h in image] for image in found])
        total = -len(batch.targets) * CrossEntropy()(model, Batch([], images, batch)).loss.item()
        assert sum(h.log_probability for image in found for h in image) == pytest.approx(total)
    assert graphs.frame_count == 1


@pytest.mark.parametrize("preset", VARIANTS[:2])
def test_buckets_change_no_logit_and_no_gradient(preset):
    model = small_model(preset, 11, "model.whole=true")
    inputs = batch_of(random_images((3, 1), (2, 6), (5, 2))), CaptionBatch.of(CAPTIONS).inputs
    plain, padded = model(*inputs), model(*bucketed(*inputs))
    assert len(padded) > len(plain)
    torch.testing.assert_close(padded[: len(plain)], plain)
    weights = list(model.parameters())
    losses = (logits[: len(plain)].square().sum() for logits in (plain, padded))
    torch.testing.assert_close(*(torch.autograd.grad(loss, weights) for loss in losses))


def test_batches_like_cocos_have_a_few_shapes():
    draw, shapes = random.Random(0), set()
    for _ in range(200):
        images = batch_of(random_images(*((draw.randint(10, 60), 100) for _ in range(10))))
        counts = draw.choices([5, 6], [99, 1], k=10)
        captions = [[[4] * min(17, round(draw.gauss(11.5, 2.4))) for _ in range(n)] for n in counts]
        padded = list(bucketed(images, CaptionBatch.of(captions).inputs))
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
    config = load_config("paper", ["tf32=true"])
    model.decoder.register_forward_hook(
        lambda *_: seen.append(torch.backends.cuda.matmul.allow_tf32)
    )
    images = batch_of(random_images((3, 1), (2, 6), (5, 2)))
    stepper = Stepper(model, config, "xe", Group(torch.device("cpu")))
    stepper(CrossEntropy(), [Batch([0, 1, 2], images, CaptionBatch.of(CAPTIONS))], [1.0], 0.1)
    Search([Checkpoint(config, Vocabulary(list("abcdefg")), {}, model)]).hypotheses(images)
    assert (set(seen), len(seen) > 1, torch.backends.cuda.matmul.allow_tf32) == (
        {True},
        True,
        False,
    )

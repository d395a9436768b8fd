"""Each fast path gives what the plain one gives."""

import copy
import functools
import json

import pytest
import torch

from captioner.config import load_config
from captioner.data.batches import Batch
from captioner.data.vocabulary import END
from captioner.errors import InputError
from captioner.generation import frozen, inference, search
from captioner.generation.search import beam_search, sample
from captioner.modeling import layers
from captioner.modeling.inputs import CaptionBatch
from captioner.modeling.intervention import ConfounderDictionary
from captioner.runtime import packed_weights
from captioner.runtime.processes import Group
from captioner.runtime.trees import map_tensors
from captioner.training import fast_dropout
from captioner.training.fast_dropout import dropout
from captioner.training.objectives import CrossEntropy
from captioner.training.step import Stepper
from captioner.training.trainer import train
from ciic.runs.placing import has_int8, place_model
from ciic.scenes.drawing import SHAPES
from tests.support import (
    CAPTIONS,
    EVEN_NOWHERE,
    VARIANTS,
    assert_same_training,
    batch_of,
    random_images,
    small_model,
)

needs_int8 = pytest.mark.skipif(not has_int8(), reason="this torch has no quantized kernels")
needs_packing = pytest.mark.skipif(not packed_weights.CAN_PACK, reason="no oneDNN for this CPU")


@pytest.fixture
def images():
    return batch_of(random_images((3, 1), (1, 6), (5, 2)))


def ids_and_scores(found):
    flat = [hypothesis for image in found for hypothesis in image]
    return [h.ids for h in flat], pytest.approx([h.log_probability for h in flat], abs=1e-4)


def test_int8_is_refused_where_its_kernels_fail(monkeypatch):
    def as_on_arm(*_):
        raise RuntimeError("unknown architecure")

    monkeypatch.setattr(torch.ops.quantized, "linear_prepack", as_on_arm)
    with pytest.raises(InputError, match="kernels for this processor"):
        place_model(small_model(), torch.device("cpu"), int8=True)


@needs_packing
@pytest.mark.parametrize("preset", VARIANTS[:2])
def test_packed_weights_give_the_same_captions_and_never_go_stale(preset, images, monkeypatch):
    model = small_model(preset, 40).float()
    stepper = Stepper(model, load_config(preset), "xe", Group(torch.device("cpu")))

    def compare():
        monkeypatch.setattr(packed_weights, "LEAST_PACKED", 1)
        monkeypatch.setattr(frozen, "_FEW_ENTRIES", 3)
        fast = beam_search(model, images, 3, 8, n_best=3)
        assert model.decoder.output.packed
        monkeypatch.setattr(packed_weights, "LEAST_PACKED", 10**9)
        plain = beam_search(copy.deepcopy(model), images, 3, 8, n_best=3)
        assert ids_and_scores(fast)[0] == ids_and_scores(plain)[0]
        assert [h.log_probability for image in fast for h in image] == ids_and_scores(plain)[1]

    compare()
    # A loss without a pass through the layers, which is all that they see of a compiled one.
    loss = sum((parameter * torch.randn_like(parameter)).sum() for parameter in model.parameters())
    stepper(lambda *_: (loss, {}, None), [None], [1.0], 0.1)
    compare()
    model.load_state_dict(small_model(preset, 40).state_dict())
    compare()


def test_narrow_entries_give_the_same_expectation_in_the_cheaper_order():
    dictionary = ConfounderDictionary(torch.randn(200, 6), 16, trainable=False, own_values=False)
    h, wide = torch.randn(5, 16), dictionary.key(dictionary.entries)
    assert dictionary().keys.shape == (200, 6)
    torch.testing.assert_close(dictionary().expectation(h), (h @ wide.T / 4).softmax(dim=1) @ wide)


@pytest.mark.parametrize(
    ("precision", "has", "reduced"),
    [("auto", True, True), ("auto", False, False), ("bfloat16", True, False)],
)
def test_only_auto_searches_in_bfloat16_and_only_where_it_is_fast(
    precision, has, reduced, images, monkeypatch
):
    model, seen = small_model().float(), set()
    monkeypatch.setattr(inference, "has_bfloat16", lambda _: has)
    inference.set_search_precision(model, precision)
    model.decoder.output.register_forward_hook(lambda *call: seen.add(call[2].dtype))
    assert all(beam_search(model, images, 2, 5))
    assert seen == {torch.bfloat16 if reduced else torch.float32}


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.99])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    x = torch.ones(1001, 999, requires_grad=True)
    y = dropout(x, rate)
    kept = (y != 0).flatten().float()
    assert 1 - kept.mean() == pytest.approx(rate, abs=0.002)
    assert y.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    for gap in (1, 2, 3, 4):
        assert abs(torch.corrcoef(torch.stack([kept[gap:], kept[:-gap]]))[0, 1]) < 0.005
    y.sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("preset", VARIANTS[:2])
def test_attention_for_dropout_has_the_fused_kernels_gradients(preset, images, monkeypatch):
    model, calls = small_model(preset), []
    batch = Batch([0, 1, 2], images, CaptionBatch.of(CAPTIONS))

    def gradients():
        return torch.autograd.grad(CrossEntropy()(model, batch).loss, list(model.parameters()))

    fused = gradients()
    fast_dropout.use_fast_dropout(model)
    monkeypatch.setattr(fast_dropout, "dropout", lambda x, rate: calls.append(rate) or x)
    for module in model.modules():
        module.training = isinstance(module, layers.DotProduct)
    torch.testing.assert_close(gradients(), fused)
    assert calls == [0.1] * 8


def test_a_gpus_rarer_checks_change_no_caption(monkeypatch):
    model, images = small_model(), batch_of(random_images(*((1 + k % 4, 2) for k in range(12))))
    lengths = set()
    for _ in range(4):
        expected = beam_search(model, images, 3, 14, n_best=2)
        with monkeypatch.context() as patch:
            patch.setattr(search, "steps_between_checks", lambda device: 4)
            found, drawn = beam_search(model, images, 3, 14, n_best=2), sample(model, images, 2, 14)
        assert ids_and_scores(found)[0] == ids_and_scores(expected)[0]
        assert all(END not in h.ids[:-1] for image in drawn for h in image)
        lengths |= {len(image[0].ids) for image in found}
        model.decoder.output.bias.detach()[END] += 1
    assert len(lengths) > 1


@pytest.mark.parametrize("preset", VARIANTS[:2])
def test_an_xe_pass_reads_no_value_back_from_its_device(preset, images):
    # A meta tensor has no values, so whatever would wait for a GPU fails here.
    model = small_model(preset).train().to("meta")
    batch = Batch([0, 1, 2], images, CaptionBatch.of(CAPTIONS)).to(torch.device("meta"))
    CrossEntropy()(model, batch).loss.backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


def test_pinning_reaches_every_tensor_that_is_moved(images):
    batch = Batch([0, 1, 2], images, CaptionBatch.of(CAPTIONS))
    assert repr(map_tensors(batch, lambda t: t.to("meta"))) == repr(batch.to(torch.device("meta")))


def test_compiled_training_takes_the_same_steps(configure, tmp_path, monkeypatch):
    # Traced for real, but without generating code, which needs a compiler and minutes.
    passes = []

    def count_passes(graph, _):
        return lambda *inputs: passes.append(graph) or graph(*inputs)

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=count_passes))
    plain = configure(*EVEN_NOWHERE, "xe.epochs=1")
    compiled = configure(*EVEN_NOWHERE, "xe.epochs=1", f"out={tmp_path / 'other'}", "compile=true")
    train(plain, "xe")
    assert not passes
    train(compiled, "xe")
    assert len(passes) >= 2
    assert_same_training(plain.out, compiled.out, "xe")


@needs_int8
def test_int8_stays_close():
    layer, rows = torch.nn.Linear(64, 32), torch.randn(9, 64)
    exact = layer(rows)
    packed_weights.pack_linears(layer)[0].int8 = True
    assert torch.equal(layer(rows), exact)
    with torch.no_grad():
        assert 0 < (layer(rows) - exact).norm() < 0.03 * exact.norm()


@needs_int8
@pytest.mark.parametrize("command", ["predict", "caption"])
def test_the_int8_flag_switches_kernels_and_keeps_the_objects(cli, fitted, tmp_path, command):
    photos, out = sorted(fitted.scenes.images.glob("test_*")), tmp_path / "results.json"

    def run(*flags):
        options = ["--out", out] if command == "predict" else [*photos, "--json"]
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            done = cli(command, "--model", fitted.run, "--device", "cpu", *options, *flags)
        records = json.loads(out.read_text()) if command == "predict" else done.json
        named = [set(record["caption"].split()) & SHAPES.keys() for record in records]
        return named, any(event.name == "quantized::linear_dynamic" for event in profile.events())

    (exact, used_unasked), (rounded, used) = run(), run("--int8")
    assert (used_unasked, used) == (False, True)
    assert sum(a == b for a, b in zip(exact, rounded, strict=True)) >= 5

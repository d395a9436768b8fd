"""Each fast path gives what the plain one gives."""

import copy
import functools

import pytest
import torch

from captioner.data.batches import Batch, map_tensors
from captioner.data.results import read_results
from captioner.data.vocabulary import END
from captioner.generation import search
from captioner.generation.search import beam_search, sample
from captioner.modeling import cache, layers, linear
from captioner.modeling.dropout import dropout
from captioner.modeling.inputs import CaptionBatch
from captioner.training.objectives import CrossEntropy
from captioner.training.trainer import train
from ciic.views.detector import load_config
from iod.building import build_detector
from iod.config import plain_stage
from iod.detector import Detector
from iod.regions import detect_regions

from .support import VARIANTS, batch_of, random_images, small_model
from .test_distributed import EVEN_NOWHERE, assert_same_training
from .test_model import CAPTIONS

needs_packing = pytest.mark.skipif(not linear._CAN_PACK, reason="no oneDNN for this CPU")


@pytest.fixture
def images():
    return batch_of(random_images((3, 1), (1, 6), (5, 2)))


def ids_and_scores(found):
    flat = [hypothesis for image in found for hypothesis in image]
    return [h.ids for h in flat], pytest.approx([h.log_probability for h in flat], abs=1e-4)


@needs_packing
@pytest.mark.parametrize("preset", VARIANTS[:2])
def test_packed_weights_give_the_same_captions_and_never_go_stale(preset, images, monkeypatch):
    model = small_model(preset, 40).float()
    optimizer = torch.optim.AdamW(model.parameters(), 0.1, fused=True)

    def compare():
        monkeypatch.setattr(linear, "LEAST_PACKED", 1)
        fast = beam_search(model, images, 3, 8, n_best=3)
        assert model.decoder.output.packed.held
        monkeypatch.setattr(linear, "LEAST_PACKED", 10**9)
        plain = beam_search(copy.deepcopy(model), images, 3, 8, n_best=3)
        assert ids_and_scores(fast)[0] == ids_and_scores(plain)[0]
        assert [h.log_probability for image in fast for h in image] == ids_and_scores(plain)[1]

    compare()
    for parameter in model.parameters():
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    compare()
    model.load_state_dict(small_model(preset, 40).state_dict())
    compare()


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
    monkeypatch.setattr(layers, "dropout", lambda x, rate: calls.append(rate) or x)
    for module in model.modules():
        module.training = isinstance(module, layers.Attention)
    torch.testing.assert_close(gradients(), fused)
    assert calls == [0.1] * 8


def test_a_cache_that_grows_and_a_gpus_rarer_checks_change_no_caption(monkeypatch):
    model, images = small_model(), batch_of(random_images(*((1 + k % 4, 2) for k in range(12))))
    lengths = set()
    for _ in range(4):
        expected = beam_search(model, images, 3, 14, n_best=2)
        with monkeypatch.context() as patch:
            patch.setattr(cache, "_FIRST_STEPS", 1)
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
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="eager"))
    plain = configure(*EVEN_NOWHERE, "xe.epochs=1")
    compiled = configure(*EVEN_NOWHERE, "xe.epochs=1", f"out={tmp_path / 'other'}", "compile=true")
    train(plain, "xe")
    train(compiled, "xe")
    assert_same_training(plain.out, compiled.out, "xe")


@pytest.mark.skipif(not linear.HAS_INT8, reason="this torch has no quantized kernels")
def test_int8_stays_close(cli, fitted, tmp_path):
    layer, rows = linear.Linear(64, 32), torch.randn(9, 64)
    exact = layer(rows)
    linear.use_int8(layer)
    assert torch.equal(layer(rows), exact)
    with torch.no_grad():
        assert 0 < (layer(rows) - exact).norm() < 0.03 * exact.norm()
    options = ["--model", fitted[0], "--int8", "--device", "cpu", "--out", tmp_path / "int8.json"]
    assert cli("predict", *options).status == 0
    assert all(read_results(tmp_path / "int8.json").values())


def test_a_folded_detector_gives_the_same_regions():
    sizes = ["INPUT.MIN_SIZE_TEST", 96, "MODEL.DEVICE", "cpu"]
    cfg = plain_stage(load_config("iod_small", sizes))
    model = build_detector(cfg).eval()
    for name, value in model.state_dict().items():
        if ".norm." in name:
            value.uniform_(0.5, 1)
    image = torch.randint(256, (3, 96, 128), dtype=torch.uint8)
    detector = Detector(cfg, model, [], None)
    (fast,) = detector.regions([image.permute(1, 2, 0).numpy()])
    with torch.no_grad():
        (plain,) = detect_regions(model, [image], cfg.IOD.REGIONS.COUNT, cfg.IOD.REGIONS.NMS_THRESH)
    assert len(detector._for_inference.state_dict()) < len(model.state_dict())
    torch.testing.assert_close(vars(fast), vars(plain), rtol=1e-3, atol=1e-2)

import pytest
import torch

from captioner.config import load_config
from captioner.modeling.cache import CacheSize
from captioner.modeling.inputs import CaptionBatch, Tokens
from captioner.modeling.model import CIIC, Tables
from captioner.modeling.packing import Packing
from captioner.modeling.tokens import START
from tests.support import CAPTIONS, VARIANTS, batch_of, random_images, small_model


@pytest.mark.parametrize("preset", VARIANTS)
def test_alone_equals_batched(preset):
    model, images = small_model(preset), random_images((3, 1), (1, 6), (5, 2))
    images[0][0][1] = 0  # An all-zero region is a region, not padding.
    alone = [
        model(batch_of([image]), CaptionBatch.of([[caption]]).inputs)
        for image, group in zip(images, CAPTIONS, strict=True)
        for caption in group
    ]
    together = model(batch_of(images), CaptionBatch.of(CAPTIONS).inputs)
    torch.testing.assert_close(together, torch.cat(alone))


@pytest.mark.parametrize("preset", VARIANTS)
def test_cached_equals_uncached(preset):
    model, images = small_model(preset), batch_of(random_images((3, 1), (1, 6)))
    words = torch.randint(4, 11, (2, 3, 7))
    uncached = model(images, CaptionBatch.of(words.tolist()).inputs).view(6, 7, -1)
    memory = model.decoder.remember(model.encoder(images), images.primary.packing)
    cache, last = model.decoder.new_cache(CacheSize(2, 3, 21)), torch.full((6,), START)
    for step in range(7):
        cache.add_step()
        tokens = Tokens(last, torch.full((6,), step), Packing(6, 1), Packing(2, 3))
        torch.testing.assert_close(model.decoder(tokens, memory, cache), uncached[:, step])
        last = words[:, :, step].flatten()


@pytest.mark.parametrize("preset", VARIANTS)
def test_every_parameter_gets_a_gradient(preset):
    model = small_model(preset)
    images = batch_of(random_images((3, 2), (2, 6), (5, 2)))
    model(images, CaptionBatch.of(CAPTIONS).inputs).square().sum().backward()
    assert [
        name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()
    ] == []


def test_no_linear_layer_sees_padding_or_an_image_twice():
    model, rows = small_model(), set()
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda _, inputs, __: rows.add(inputs[0].shape[:-1]))
    model(batch_of(random_images((3, 1), (1, 7), (5, 2))), CaptionBatch.of(CAPTIONS).inputs)
    primary, iod, tokens, classes = (9,), (10,), (18,), (3,)
    assert rows == {primary, iod, tokens, classes}


def test_released_preset_has_the_size_of_the_authors_model():
    tables = Tables(torch.zeros(9488, 300), torch.zeros(500, 2048), torch.zeros(500, 300))
    with torch.device("meta"):
        model = CIIC(load_config("released"), 9488, {"primary": 2048, "iod": 1024}, tables)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6) == 61

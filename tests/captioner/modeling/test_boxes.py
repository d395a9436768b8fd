"""A part that says `needs_boxes` gets each region's box, wherever its region goes."""

import numpy as np
import torch

from captioner.data.batches import BOXES, Batch, Batches, relative_boxes, stack_views
from captioner.data.buckets import padded_images
from captioner.generation.search import beam_search
from ciic.plugins import MODELS, ITDLayer
from tests.support import ROOT, WIDTHS, small_model


def boxed_images(*counts):
    """A primary region's box is its first four features."""
    random, images = np.random.default_rng(0), []
    for count in counts:
        views = {name: random.random((count, width), np.float32) for name, width in WIDTHS.items()}
        for each in views.values():
            each[:, 2:4] += each[:, :2]
        images.append(views | {name + BOXES: each[:, :4].copy() for name, each in views.items()})
    return images


def test_boxes_are_thinned_and_padded_with_their_regions():
    batches = Batches([], None)
    batches.drop_regions, batches.pads = 0.5, True
    images = batches._finished(Batch([0, 1, 2], stack_views(boxed_images(7, 2, 5)))).images
    assert images.primary.packing.lengths("cpu").tolist() == [4, 2, 3]
    for view in (images.primary, images.iod):
        assert len(view.features) == 64
        assert torch.equal(view.packing.boxes, view.features[:, :4])


def test_boxes_without_their_photos_size_are_scaled_by_their_extent():
    boxes = np.array([[0, 0, 10, 5], [10, 5, 20, 10]])
    assert relative_boxes(boxes, (0, 0), "").tolist() == [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]
    assert relative_boxes(boxes, (40, 10), "")[1].tolist() == [0.25, 0.5, 0.5, 1]


def test_the_geometric_layer_sees_the_boxes_and_no_padding(plug_in):
    plug_in(ROOT / "examples/geometric_layer.py")
    encoder = small_model("paper", 11, "model.encoder_layer=geometric").eval().encoder
    for layer in encoder.layers:
        torch.nn.init.normal_(layer.self_attention.geometry.weight)
    images = boxed_images(3, 5)
    together = encoder(stack_views(images))
    alone = torch.cat([encoder(stack_views([image])) for image in images])
    torch.testing.assert_close(together, alone)
    torch.testing.assert_close(encoder(padded_images(stack_views(images)))[:8], together)
    images[0]["primary" + BOXES] = images[0]["primary" + BOXES][::-1].copy()
    moved = encoder(stack_views(images))
    assert not torch.allclose(moved[:3], together[:3], atol=1e-3)
    torch.testing.assert_close(moved[3:], together[3:])


def test_a_decoder_layer_gets_them_in_search_too(plug_in):
    seen = []

    @MODELS.register("boxed")
    class Boxed(ITDLayer):
        needs_boxes = True

        def forward(self, x, tokens, regions, dictionaries, cache):
            seen.append((regions.boxes, regions.keys))
            return super().forward(x, tokens, regions, dictionaries, cache)

    images = boxed_images(3, 5)
    model = small_model("paper", 11, "model.decoder_layer=boxed").eval()
    beam_search(model, stack_views(images), 2, 4)
    assert all(boxes.shape == (len(keys), 5, 4) for boxes, keys in seen)
    assert np.array_equal(seen[0][0][0, :3], images[0]["primary" + BOXES])

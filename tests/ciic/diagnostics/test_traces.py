import pytest
import torch

from ciic.diagnostics.traces import trace
from tests.support import batch_of, random_images, small_model, word_log_probabilities


@pytest.mark.parametrize("preset", ["paper", "released", "ablations/base"])
def test_a_trace_is_the_same_alone_and_in_a_batch(preset):
    model, images, captions = small_model(preset), random_images((3, 2), (5, 1)), [[5, 6, 7], [8]]
    for image, caption, found in zip(
        images, captions, trace(model, batch_of(images), captions), strict=True
    ):
        (alone,) = trace(model, batch_of([image]), [caption])
        expected = word_log_probabilities(model, image, caption).exp()
        assert found.probabilities.tolist() == pytest.approx(expected.tolist(), abs=1e-6)
        assert found.regions.shape == (len(caption), len(image[0]))
        assert len(found.dictionaries) == 2 * (preset != "ablations/base")
        for ours, theirs in zip(
            [found.regions, *found.dictionaries], [alone.regions, *alone.dictionaries], strict=True
        ):
            torch.testing.assert_close(ours, theirs)
            assert ours.sum(dim=1).tolist() == pytest.approx([1] * len(caption))

import numpy as np
import pytest

from captioner.generation.inference import Alternative
from ciic.captioning.pixel_facts import true_to

GREY, ORANGE = (np.full((9, 9, 3), colour, np.uint8) for colour in ((90, 92, 95), (240, 120, 0)))


@pytest.mark.parametrize(
    ("photo", "said", "expected"),
    [
        (ORANGE, "a black and white image of a cat", "an image of a cat"),
        (ORANGE, "a man riding a horse in black and white", "a man riding a horse"),
        (ORANGE, "a black and white cat", "a black and white cat"),
        (GREY, "a black and white photo of a cat", "a black and white photo of a cat"),
        (GREY, "a red and white photo of a cat", "a photo of a cat"),
    ],
)
def test_only_a_grey_photo_is_called_black_and_white(photo, said, expected):
    assert true_to(photo, [Alternative(said, 0)])[0].caption == expected

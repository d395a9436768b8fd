import numpy as np
import pytest

import ciic
from captioner.generation.inference import Alternative
from ciic.captioning.pixel_facts import true_to

GREY, ORANGE = (np.full((9, 9, 3), colour, np.uint8) for colour in ((90, 92, 95), (240, 120, 0)))


@pytest.mark.parametrize(
    ("photo", "said", "expected"),
    [
        (ORANGE, "a black and white image of a cat", "an image of a cat"),
        (ORANGE, "a horse is shown in black and white", "a horse"),
        (ORANGE, "an old black and white photo of a bus", "an old photo of a bus"),
        (ORANGE, *["a referee dressed in black and white"] * 2),
        (ORANGE, *["a wall with a black and white photo of a cat"] * 2),
        (ORANGE, *["a black and white picture frame"] * 2),
        (ORANGE, "a black and white cat", "a black and white cat"),
        (GREY, "a black and white photo of a cat", "a black and white photo of a cat"),
        (GREY, "a red and white photo of a cat", "a photo of a cat"),
    ],
)
def test_only_a_grey_photo_is_called_black_and_white(photo, said, expected):
    assert true_to(photo, [Alternative(said, 0)])[0].caption == expected


def test_a_model_that_asked_for_no_edit_gets_none(scenes, tmp_path):
    text, photos = "a black and white photo of a cat", sorted(scenes.images.iterdir())[:20]
    (tmp_path / "c.csv").write_text(
        "file,caption\n" + "".join(f"{p.name},{text}\n" for p in photos)
    )
    settings = ["xe.epochs=30", "xe.warmup_steps=2", "xe.validate_epochs=30", "scst.skip=true"]
    model = ciic.fit(
        tmp_path / "c.csv", scenes.images, out=tmp_path / "run", preset="tiny", overrides=settings
    )
    assert model.caption(photos[0]) == text

"""The audit of any function from a photo to a caption."""

import numpy as np
import pytest
import transformers as tf
from PIL import Image

import ciic
from ciic.judges.detectors import DEFAULT
from tests.encoders import SQUARE, TOWER, VISION, letter_tokenizer, require_download

COLOURS = {"cake": (255, 0, 0), "cup": (0, 255, 0), "fork": (0, 0, 255), "spoon": (255, 255, 0)}


def scene(*names):
    photo, boxes = Image.new("RGB", (100, 100), "white"), {}
    for name, box in zip(names, [(10, 20, 50, 60), (60, 40, 80, 60)], strict=True):
        photo.paste(COLOURS[name], box)
        boxes[name] = [box]
    return photo, boxes


def honest(photo):
    pixels = np.asarray(photo)
    return " and ".join(
        f"A {n}" for n, colour in COLOURS.items() if (pixels == colour).all(axis=2).any()
    )


def flagged(captioner):
    photos, objects = zip(
        *[scene(a, b) for a in ("cake", "cup") for b in ("fork", "spoon")] * 5, strict=True
    )
    found = ciic.audit(captioner, photos, objects=objects)
    assert "probabilities" in found["note"]
    return [
        (p["word"], p["context"], p["misread"])
        for p in found["pairs"]
        if p["flagged"] or p["misread"]
    ]


def test_a_shortcut_is_flagged_and_neither_an_honest_nor_a_misreading_captioner_is():
    assert flagged(
        lambda photo: (
            "A cake, a Fork." if "cake" in honest(photo) else honest(photo).replace("A fork", "")
        )
    ) == [("fork", "cake", False)]
    assert flagged(honest) == []
    assert flagged(lambda photo: honest(photo).replace("spoon", "knife")) == [
        ("knife", "spoon", True)
    ]
    with pytest.raises(ciic.InputError, match="must return text"):
        flagged(lambda photo: [])


def test_a_shortcut_is_found_when_its_context_is_also_the_guess_for_a_blank():
    def guessing(photo):
        return "A cake and a fork" if "cake" in honest(photo) else "A cup and a spoon"

    assert sorted(flagged(guessing)) == [("fork", "cake", False), ("spoon", "cup", False)]


def test_a_hugging_face_model_by_its_folder(cli, scenes, tmp_path):
    decoder = tf.GPT2Config(
        vocab_size=55,
        n_embd=TOWER["hidden_size"],
        n_layer=1,
        n_head=2,
        bos_token_id=53,
        eos_token_id=54,
    )
    config = tf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        tf.ViTConfig(**VISION), decoder
    )
    config.decoder_start_token_id, config.pad_token_id = 53, 0
    for part in (
        tf.VisionEncoderDecoderModel(config),
        tf.ViTImageProcessor(size=SQUARE),
        letter_tokenizer(),
    ):
        part.save_pretrained(tmp_path / "model")
    command = [
        "audit",
        "--model",
        tmp_path / "model",
        scenes.images / "test_00000.png",
        "--instances",
        scenes.instances,
    ]
    done = cli(*command, "--json", "--html", tmp_path / "page.html")
    (record,) = done.json["photos"]
    assert (isinstance(record["caption"], str), len(record["objects"]) > 1) == (True, True)
    (tmp_path / "model/model.safetensors").unlink()
    assert "cannot be loaded as an image-to-text model" in cli(*command).err


def test_the_detectors_other_name_for_a_named_object_is_no_context(real_data):
    require_download(DEFAULT)
    # The detector takes this bear for a sheep.
    photo = real_data / "coco-mini/images/000000000285.jpg"
    (found,) = ciic.audit(lambda _: "A bear.", photo)["photos"]
    assert {each["class"] for each in found["objects"]} == {"bear"}

"""The model that ships in the package."""

import os

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFont

import ciic
from ciic.batches import Captioning
from ciic.captioning.opening import open_captioner
from ciic.formats.annotations import read_captions
from ciic.grounded.additions import additions
from ciic.grounded.forecast import Forecast
from ciic.grounded.naming.evidence import supported
from ciic.grounded.naming.names import Names
from ciic.grounded.naming.plain import Namer, Plain
from ciic.runs.folder import STARTER
from ciic.runs.hub import model_path
from ciic.runs.loading import load_checkpoint
from ciic.runs.names import NamesStage
from ciic.runs.photo_model import PhotoModel
from ciic.serving.regions import GRID, without
from ciic.views.encoders.speed import HAS_INT8
from ciic.views.photos import load_photo
from tests.encoders import SIGLIP, require_download
from tests.simulated_device import DEVICE, simulated_gpu
from tests.support import ROOT, python


@pytest.fixture(scope="module")
def starter():
    require_download(SIGLIP)
    return ciic.load()


def test_it_is_small_has_one_view_and_holds_no_training_caption():
    checkpoint = load_checkpoint(STARTER)
    assert STARTER.stat().st_size <= 26_000_000
    assert (list(checkpoint.views), additions(checkpoint).neighbour_index.has_captions) == (
        ["primary"],
        False,
    )


def test_it_captions_a_photo(starter, real_data):
    row = starter.describe(real_data / "coco-mini/images/000000000285.jpg")
    assert "bear" in row["caption"]
    assert (row["text"], row["confidence"] > 0.3) == (row["caption"].capitalize() + ".", True)


def test_a_batch_is_looked_at_once_and_its_best_caption_leads_all_the_others(
    starter, real_data, monkeypatch
):
    photos, calls, forecast = (
        sorted((real_data / "coco-mini/images").iterdir())[:3],
        [],
        Forecast.__call__,
    )
    monkeypatch.setattr(Forecast, "__call__", lambda *a: calls.append(1) or forecast(*a))
    rows = starter.describe(photos)
    assert len(calls) == 1
    for row, ranked in zip(rows, starter.describe(photos, n_best=32), strict=True):
        scores = [each["score"] for each in ranked["alternatives"]]
        assert (row["caption"], scores) == (ranked["caption"], sorted(scores, reverse=True))


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
def test_a_gpus_batch_follows_its_memory(starter, real_data):
    photo, sizes = real_data / "coco-mini/images/000000000285.jpg", []
    for free_bytes in (2**29, 2**36):
        with simulated_gpu(free_bytes=free_bytes):
            sizes.append((captioner := open_captioner(None, str(DEVICE)).ready()).batch_size)
            assert "bear" in next(captioner.files([str(photo)]))["caption"]
    assert 1 < sizes[0] < sizes[1] == 128


def test_one_image_that_goes_on_to_its_next_frame_is_read_in_time(starter, real_data):
    files = [real_data / f"coco-mini/images/{number:012}.jpg" for number in (285, 724)]

    def frames():
        frame = Image.new("RGB", (224, 224))
        for file in files:
            frame.paste(Image.open(file).resize(frame.size))
            yield frame

    first, second = starter.caption(frames())
    assert ("bear" in first, "sign" in second) == (True, True)


def test_it_keeps_its_score_on_real_photos(starter, real_data):
    data = real_data / "coco-mini"
    images = [i for i in read_captions(data / "karpathy.json") if i.split == "val"][:24]
    captions = starter.caption([data / "images" / image.file for image in images])
    results = {image.id: caption for image, caption in zip(images, captions, strict=True)}
    found = ciic.score(results, data / "karpathy.json", instances=data / "instances.json")
    assert found["scores"]["CIDEr"] > 110
    assert (found["scores"]["CHAIRs"] < 10, found["diagnostics"]["BrokenSentences"]) == (True, 0)


def test_an_unfamiliar_subject_is_named_plainly(starter, real_data):
    photo = real_data / "subjects/images/023.jpg"
    assert starter.describe(photo)["text"] == "A photo of an obelisk."
    assert "obelisk" not in starter.caption(photo, names=False)
    assert "obelisk" not in starter.caption(photo, banned=["obelisk"])


def test_a_users_noun_is_embedded_beside_ours(starter, real_data, tmp_path):
    (nouns := tmp_path / "nouns.txt").write_text("bird: jacamar\n")
    captioner = PhotoModel.load(None, "cpu")
    checkpoint = captioner.checkpoint
    checkpoint.config.decode.nouns = str(nouns)
    stage = NamesStage(checkpoint.config, captioner.views["primary"])
    names = Names(
        stage.entries, stage.vectors, torch.zeros(len(additions(checkpoint).names.counts) + 1)
    )
    images = captioner.batch([load_photo(real_data / "subjects/images/175.jpg")])
    assert (
        "jacamar"
        in Namer(names, checkpoint.vocabulary).judged(images, [""] * len(images))[0].plain.caption
    )


def test_what_is_no_photo_is_called_what_it_is(starter):
    page = Image.new("RGB", (850, 1100), "ivory")
    ImageDraw.Draw(page).text(
        (60, 60), (ROOT / "README.md").read_text(), "navy", ImageFont.load_default(15)
    )
    noise = Image.fromarray(
        np.random.default_rng(5).integers(256, size=(90, 120, 3), dtype=np.uint8)
    )
    blank, noisy, text = starter.describe([Image.new("RGB", (640, 480), "teal"), noise, page])
    assert (blank["caption"], noisy["caption"]) == ("a blank image", "random noise")
    assert text["caption"] in ("a page of text", "a screenshot")
    assert min(row["confidence"] for row in (blank, noisy, text)) > 0.5
    # The captioner's own sentence about it is not to be trusted.
    assert starter.describe(noise, names=False)["confidence"] < 0.3


@pytest.mark.parametrize(
    ("caption", "kept"),
    [
        ("a yellow bird sitting on top of a tree branch", "a yellow bird"),
        ("a cat on a desk next to a branch", "a cat on a desk"),
        ("a cat with its eyes", "a cat"),
        ("a cat with its eyes closed", "a cat with its eyes closed"),
        ("a branch with a bird", ""),
        ("a close up of a photo", ""),
    ],
)
def test_a_phrase_without_evidence_is_left_out(caption, kept):
    evidence = dict.fromkeys(["bird", "cat", "desk", "tree", "eyes"], 0.9) | {"branch": 0.2}
    assert caption.split()[: supported(caption.split(), evidence)] == kept.split()


def test_one_flat_patch_does_not_make_a_photo_blank(starter, real_data, monkeypatch):
    # Which photos mislead SigLIP so varies with the processor, so here all of them do.
    def plain(self, *arguments):
        said = self._allowed("a blank image")
        return Plain(said, 0.9, is_photo=False) if said else before(self, *arguments)

    before, pixels = Namer._plain, load_photo(real_data / "subjects/images/015.jpg")
    monkeypatch.setattr(Namer, "_plain", plain)
    cat, nothing = starter.caption(
        Image.fromarray(without(pixels, GRID, off)) for off in ([0], range(9))
    )
    assert ("cat" in cat, nothing) == (True, "a blank image")


def test_a_prefix_and_a_suffix_go_around_the_text_alone(starter):
    row = starter.describe(Image.new("RGB", (64, 48), "teal"), prefix="ohwx, ", suffix="4k")
    assert (row["caption"], row["text"]) == ("a blank image", "ohwx, A blank image. 4k")


def test_without_a_network_it_says_how_to_give_the_encoder_and_takes_it(starter, scenes, tmp_path):
    from huggingface_hub import hf_hub_download

    env = {
        **os.environ,
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path),
        "HF_HUB_CACHE": str(tmp_path),
    }
    command = ["-m", "ciic", "caption", photo := scenes.images / "test_00000.png"]
    done = python(*command, env=env)
    assert (done.returncode, "CIIC_ENCODER=FOLDER" in done.stderr) == (2, True)
    folder = hf_hub_download(SIGLIP, "config.json").removesuffix("config.json")
    done = python(*command, env=env | {"CIIC_ENCODER": folder})
    assert done.stdout == f"{photo}\t{starter.caption(photo)}\n", done.stderr


def test_a_run_named_starter_is_not_hidden_by_ours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert model_path("starter") == STARTER
    # A captioner's own `out` folder has no captioner/ in it.
    (tmp_path / "starter" / "xe").mkdir(parents=True)
    assert model_path("starter").resolve() == tmp_path / "starter"
    (tmp_path / "starter" / "captioner").mkdir()
    assert (model_path("starter").resolve(), model_path(None)) == (tmp_path / "starter", STARTER)


def test_a_first_caption_imports_neither_transformers_nor_the_compiler(starter, scenes):
    script = "import sys; from ciic.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    done = python("-c", script, "caption", scenes.images / "test_00000.png")
    loaded = set(done.stdout.split())
    assert "torch" in loaded, done.stderr
    assert not loaded & {"transformers", "timm", "sklearn", "torch._dynamo"}


@pytest.mark.skipif(not HAS_INT8, reason="this processor has no int8 kernels")
def test_int8_reaches_the_encoder_of_that_model_alone(starter, real_data):
    rounded, photo = (
        ciic.load(int8=True, device="cpu"),
        real_data / "coco-mini/images/000000000285.jpg",
    )
    precisions = [
        m._captioner.model.views["primary"].encoder.record.precision for m in (starter, rounded)
    ]
    assert (precisions, "bear" in rounded.caption(photo)) == (["auto", "int8"], True)


def test_a_batch_takes_photos_in_every_form(starter, real_data):
    image = Image.open(path := real_data / "coco-mini/images/000000000285.jpg")
    forms = [
        str(path),
        path.read_bytes(),
        {"bytes": None, "path": str(path)},
        image,
        np.array(image),
    ]
    found = Captioning(photo="p", prefix="sks")({"p": [*forms, None], "n": range(6)})
    assert found["text"] == [starter.describe(path, prefix="sks")["text"]] * 5 + [""]
    assert ([bool(error) for error in found["error"]], found["n"]) == (
        [False] * 5 + [True],
        range(6),
    )

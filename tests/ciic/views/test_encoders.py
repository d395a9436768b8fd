"""Pretrained encoders in the primary view, against their libraries' own outputs."""

import json
import shutil

import huggingface_hub.constants
import numpy as np
import pytest
import timm
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import load_file, save_file

from captioner.errors import InputError
from ciic.pretrained.files import ModelFiles
from ciic.runs.folder import RunFolder
from ciic.runs.presets import load_preset
from ciic.views.encoders.cache import TokenCache
from ciic.views.encoders.encoder import Encoder, EncoderRecord
from ciic.views.encoders.siglip_network import SiglipNetwork
from ciic.views.encoders.sources import ENCODER
from ciic.views.encoders.transformers_network import TransformersNetwork
from ciic.views.primary import PrimaryView
from ciic.views.settings import PrimaryConfig
from tests.encoders import DINOV2, SIGLIP, TOWER, require_download, save_encoder


def photo(width, height):
    coarse = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height)))


def view_of(name, grid=4, size=None, **more):
    config = PrimaryConfig(str(name), size=size, grid=grid, whole=True, **more)
    return PrimaryView.create(config, "cpu")


def assert_gives(view, pixels, cells, summary, tolerance=2e-3):
    expected = torch.cat([cells, summary.reshape(1, -1)]).detach().numpy()
    features = view([pixels])[0].features
    assert features.shape == expected.shape
    assert np.linalg.norm(features - expected) < tolerance * np.linalg.norm(expected)
    assert np.linalg.norm(features[-1] - expected[-1]) < tolerance * np.linalg.norm(expected[-1])


def test_siglip_equals_its_librarys_on_a_photo_that_is_not_square():
    require_download(SIGLIP)
    pixels, view = photo(280, 140), view_of(SIGLIP, grid=14)
    inputs = tf.AutoImageProcessor.from_pretrained(SIGLIP)(pixels, return_tensors="pt")
    with torch.no_grad():
        theirs = tf.AutoModel.from_pretrained(SIGLIP).vision_model(**inputs)
    # Its processor resizes with torchvision, which rounds a few pixels otherwise than Pillow.
    assert_gives(view, pixels, theirs.last_hidden_state[0], theirs.pooler_output, 0.03)
    boxes = view([pixels])[0].boxes
    np.testing.assert_allclose(boxes[[15, -1]], [[20, 10, 40, 20], [0, 0, 280, 140]])


def test_dinov2_equals_its_librarys_without_the_class_token():
    require_download(DINOV2)
    pixels, processor = photo(224, 224), tf.AutoImageProcessor.from_pretrained(DINOV2)
    theirs = tf.AutoModel.from_pretrained(DINOV2)(
        **processor(pixels, do_resize=False, return_tensors="pt")
    )
    cells = theirs.last_hidden_state[0, 1:]
    assert_gives(view_of(DINOV2, 16), pixels, cells, theirs.pooler_output)
    for precision, tolerance in (("bfloat16", 0.1), ("int8", 0.25)):
        view = view_of(DINOV2, 16, precision=precision)
        assert_gives(view, pixels, cells, theirs.pooler_output, tolerance)


@pytest.mark.parametrize(
    ("kind", "prefix"), [("siglip", 0), ("clip", 1), ("vit", 1), ("registers", 5), ("convnext", 0)]
)
def test_each_kind_of_folder_gets_its_own_preprocessing_and_prefix(kind, prefix, tmp_path):
    model, processor = save_encoder(tmp_path, kind)
    pixels, tower = photo(64, 64), getattr(model, "vision_model", model.base_model)
    theirs = tower(**processor(pixels, return_tensors="pt"))
    tokens = theirs.last_hidden_state[0]
    cells = tokens.flatten(1).T if kind == "convnext" else tokens[prefix:]
    view = view_of(tmp_path)
    assert_gives(view, pixels, cells, tokens[0] if kind == "vit" else theirs.pooler_output)
    assert view.preprocessing.resample == processor.resample
    larger = view_of(tmp_path, grid=6, size=96)
    assert larger([pixels])[0].features.shape == (37, 24)
    assert view_of(tmp_path).provenance == view.provenance != larger.provenance


@pytest.mark.parametrize(
    ("name", "size", "grid"),
    [("test_vit", None, 10), ("test_vit", 64, 4), ("test_convnext", 64, 2)],
)
def test_timm_models_from_a_file_and_from_the_runs_copy(name, size, grid, tmp_path):
    model, file = timm.create_model(name).eval(), tmp_path / "weights.safetensors"
    save_file(model.state_dict(), file)
    view, pixels = view_of(name, grid, size, weights=str(file)), photo(size or 160, size or 160)
    if name == "test_vit":
        model.set_input_size(img_size=pixels.shape[:2])
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    found = model.forward_features(
        ((torch.tensor(pixels) / 255 - mean) / std).permute(2, 0, 1)[None]
    )
    cells = found[0, 1:] if name == "test_vit" else found[0].flatten(1).T
    summary = model.forward_head(found, pre_logits=True)
    assert_gives(view, pixels, cells, summary)

    saved = RunFolder(tmp_path / "run").extractor("primary")
    view.save(saved)
    del view
    file.unlink()
    assert_gives(PrimaryView.load(saved, "cpu"), pixels, cells, summary)


def test_a_run_records_a_named_encoder_and_stores_it_only_on_request(tmp_path, monkeypatch):
    require_download(DINOV2)
    light, heavy = (RunFolder(tmp_path / name).extractor("primary") for name in "ab")
    view_of(DINOV2, size=56).save(light)
    view_of(DINOV2, size=56, store_weights=True).save(heavy)
    assert [each.stat().st_size < 10_000 for each in light.parent.iterdir()] == [True]
    content = torch.load(light, weights_only=True)
    assert len(content["encoder"]["revision"]) == 40
    expected = PrimaryView.load(light, "cpu")([photo(30, 20)])[0].features

    content["encoder"]["fingerprint"] = "0" * 16
    torch.save(content, tmp_path / "other.pt")
    with pytest.raises(InputError, match="has other weights"):
        PrimaryView.load(tmp_path / "other.pt", "cpu")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert (PrimaryView.load(light, "cpu")([photo(30, 20)])[0].features == expected).all()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(InputError, match=r"cannot be reached.*store_weights"):
        PrimaryView.load(light, "cpu")
    moved = RunFolder(shutil.move(tmp_path / "b", tmp_path / "moved")).extractor("primary")
    assert (PrimaryView.load(moved, "cpu")([photo(30, 20)])[0].features == expected).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["primary.backbone=resnet5000"], "no such encoder or folder"),
        (["primary.backbone=local-dir:somewhere"], "no such encoder or folder"),
        (["primary.backbone=vit_base_patch16_224.nope"], "timm has no pretrained weights"),
        (["primary.backbone=some/model"], "cannot be reached"),
        (["primary.backbone=eye", "xe.swap=0.5"], "primary.whole=false"),
        (["primary.backbone=bert"], "a bert model is no image encoder"),
        (["primary.backbone=empty"], "holds no config.json"),
        (["primary.backbone=partial"], "lack 1 of the encoder's weights"),
        (["primary.backbone=eye", "primary.size=70"], "Use 64 or 80"),
        (["primary.backbone=eye", "primary.grid=5"], "gives 4 cells a side"),
        (["primary.backbone=eye", "IOD.ENCODER.NAME=eye", "IOD.ENCODER.SIZE=70"], "Use 64 or 80"),
    ],
)
def test_fit_refuses_before_it_writes(overrides, message, scenes, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    save_encoder("eye")
    tf.BertModel(tf.BertConfig(**TOWER, vocab_size=8)).save_pretrained("bert")
    (tmp_path / "empty").mkdir()
    weights = load_file(shutil.copytree("eye", "partial") + "/model.safetensors")
    del weights["vision_model.post_layernorm.bias"]
    save_file(weights, "partial/model.safetensors")
    data = [
        "--captions",
        scenes.karpathy,
        "--images",
        scenes.images,
        "--instances",
        scenes.instances,
    ]
    done = cli("fit", *data, "--preset", "siglip", "--out", "run", "primary.grid=2", *overrides)
    assert done.status == 2
    assert message in done.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", ["siglip", "their-own"])
def test_code_that_comes_with_a_model_never_runs(kind, tmp_path):
    save_encoder(tmp_path)
    (tmp_path / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(("AutoConfig", "AutoModel", "AutoImageProcessor"), "theirs.Class")
    for file in ("config.json", "preprocessor_config.json"):
        content = json.loads((tmp_path / file).read_text())
        (tmp_path / file).write_text(
            json.dumps(content | {"auto_map": classes, "model_type": kind})
        )
    if kind == "siglip":
        assert view_of(tmp_path).encoder.width == 24
    else:
        with pytest.raises(InputError, match="runs no code"):
            view_of(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_another_encoder_takes_its_own_size_and_a_resnet_the_presets():
    def size(*overrides):
        return load_preset("small", overrides).primary.size

    assert size("primary.backbone=resnet18") == 320
    assert size(f"primary.backbone={DINOV2}") is None
    assert size("primary.size=112", f"primary.backbone={DINOV2}") == 112


def test_the_cache_keeps_to_its_budget_and_forgives_a_cut_file(tmp_path, caplog):
    tokens, cache = np.ones((50, 10), np.float16), TokenCache("f")
    cache.use_disk(tmp_path / "kept", 4000 / 10**9)
    for key in "abcde":
        cache.put(key, tokens)
    files = sorted((tmp_path / "kept").iterdir())
    assert [file.name for file in files] == ["a.npy", "b.npy", "c.npy"]
    assert sum(file.stat().st_size for file in files) <= 4000
    assert caplog.text.count("is full") == 1
    files[1].write_bytes(files[1].read_bytes()[:300])
    later = TokenCache("f")
    later.use_disk(tmp_path / "kept", 1)
    assert [later.get(key) is not None for key in "abcd"] == [True, False, True, False]


@pytest.mark.parametrize("size", [64, 96])
def test_our_siglip_tower_is_transformers_own_in_numbers_and_fingerprint(size, tmp_path):
    model, _ = save_encoder(tmp_path)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    files, record = ModelFiles(str(tmp_path), ENCODER), EncoderRecord(str(tmp_path), size)
    networks = SiglipNetwork.open(files), TransformersNetwork(files)
    ours, theirs = (Encoder(record, network, "cpu") for network in networks)
    squares = list(np.random.randint(256, size=(2, size, size, 3), dtype=np.uint8))
    torch.testing.assert_close(ours._run(squares), theirs._run(squares))
    assert ours.record == theirs.record

"""Attention as arrays, from a photo and from stored features."""

import h5py
import numpy as np

import ciic
from ciic.formats.annotations import read_splits


def test_a_photo_and_its_stored_features_give_the_same_arrays(fitted, cli, tmp_path):
    out = ["--out", tmp_path / "r.json", "--attention", tmp_path / "a.h5"]
    assert cli("predict", "--model", fitted.run, *out).status == 0
    image, model = read_splits(fitted.scenes.karpathy)["test"][0], ciic.load(fitted.run)
    found = model.attention(photo := fitted.scenes.images / image.file)
    assert " ".join(found["words"]) == model.caption(photo)
    assert found["regions"].shape == (len(found["words"]), len(found["boxes"]))
    assert found["D1"].shape == (len(found["words"]), len(found["D1_names"]))
    assert tuple(found["boxes"].max(axis=0)[2:]) == tuple(found["size"])
    assert 0.3 < found["probabilities"].mean() <= 1
    with h5py.File(tmp_path / "a.h5") as file:
        assert len(file["ids"]) == 6
        assert list(file["D1_names"].asstr()) == found["D1_names"]
        for name in ("probabilities", "regions", "boxes", "D1", "D2"):
            np.testing.assert_allclose(file["images"][image.id][name], found[name], atol=0.01)
    for name in ("regions", "D1", "D2"):
        np.testing.assert_allclose(found[name].sum(axis=1), 1, atol=1e-3)

import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from captioner.data.store import FeatureStore, Provenance, Regions
from captioner.data.store_writer import StoreWriter
from captioner.errors import InputError

ORIGIN = Provenance("abc", "a test", ("cat", "café"), ("7", "é.jpg"))
IDS = ["a.1.jpg", "a.2.jpg", "x/a.1.jpg", "é", "5"]


def regions(k):
    rng, count = np.random.default_rng(k), k + 1
    features, boxes = rng.random((count, 6)).astype(np.float16), rng.random((count, 4))
    return Regions(features, boxes, (30 + k, 20), rng.random(count), rng.integers(2, size=count))


@pytest.fixture
def path(tmp_path):
    writer = StoreWriter(tmp_path / "view.h5", ORIGIN, shard_images=2)
    for k, image_id in enumerate(IDS):
        writer.add(image_id, regions(k))
    writer.finish(IDS)
    return writer.path


def test_ragged_rows_come_back(path):
    store = FeatureStore(path)
    assert (store.ids, store.width, store.provenance) == (IDS, 6, ORIGIN)
    for k, image_id in enumerate(IDS):
        for name, value in vars(store.regions(image_id)).items():
            if name == "content":
                assert value == getattr(regions(k), name)
            else:
                np.testing.assert_allclose(value, getattr(regions(k), name), rtol=1e-6)
    np.testing.assert_array_equal(store.features("5", most=2), regions(4).features[:2])
    assert list(path.parent.iterdir()) == [path]


def test_a_second_writer_keeps_finished_shards_and_gives_the_same_store(path, tmp_path):
    first = StoreWriter(tmp_path / "again.h5", ORIGIN, shard_images=2)
    for k in (4, 1, 2):
        first.add(IDS[k], regions(k))
    (first.shards / "killed.h5.partial").write_bytes(b"half")
    second = StoreWriter(first.path, ORIGIN, shard_images=2)
    missing = [k for k, image_id in enumerate(IDS) if image_id not in second]
    assert missing == [0, 2, 3]
    for k in missing:
        second.add(IDS[k], regions(k))
    second.finish(IDS)
    with h5py.File(path) as ours, h5py.File(first.path) as theirs:
        assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_a_finished_store_can_grow(path):
    writer = StoreWriter(path, ORIGIN)
    writer.add("new", regions(8))
    writer.finish()
    store = FeatureStore(path)
    assert [store.count(image_id) for image_id in store.ids] == [1, 2, 3, 4, 5, 9]


class Rows:
    def __init__(self, store):
        self.store = store

    def __getitem__(self, k):
        return self.store.features(IDS[k])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_a_store_that_the_parent_has_read(path, start):
    store, order = FeatureStore(path), list(range(5)) * 20
    store.features(IDS[0])
    loader = DataLoader(
        Rows(store), None, sampler=order, num_workers=2, multiprocessing_context=start
    )
    for k, features in zip(order, loader, strict=True):
        np.testing.assert_array_equal(features, regions(k).features)


def test_another_extractor_cannot_add_to_a_store(path):
    with pytest.raises(InputError, match=r"view\.h5: holds features from another extractor"):
        StoreWriter(path, Provenance("xyz", "another"))


@pytest.mark.parametrize("value", [np.nan, 1e6])
def test_features_that_float16_cannot_hold_are_refused(tmp_path, value):
    bad = Regions(np.full((1, 6), value), np.zeros((1, 4)), (1, 1))
    with pytest.raises(InputError, match="image 7"):
        StoreWriter(tmp_path / "view.h5", ORIGIN).add("7", bad)


def test_newer_and_cut_off_stores_are_refused(path):
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(InputError, match="ciic-features version 2 is newer"):
        FeatureStore(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"view\.h5: not a whole feature store"):
        FeatureStore(path)

"""Each layout is written here as its own project's writer does."""

import base64
import io
import pickle
import random
import tracemalloc

import h5py
import lmdb
import numpy as np
import pytest

from captioner.data import store_writer
from captioner.data.store import FeatureStore
from captioner.training.trainer import train
from ciic.formats.annotations import read_captions
from ciic.formats.published.importer import import_features

RANDOM = np.random.default_rng(0)
COUNTS = {"391895": 3, "42": 1, "7": 5}
FEATURES = {i: RANDOM.random((n, 12), np.float32) for i, n in COUNTS.items()}
BOXES = {i: 100 * RANDOM.random((n, 4), np.float32) for i, n in COUNTS.items()}
CLASSES = {i: RANDOM.random((n, 6), np.float32) for i, n in COUNTS.items()}


class Trap:
    """Fails the test if it is ever unpickled."""

    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def row(image_id, features=None):
    features = FEATURES[image_id] if features is None else features
    boxes = BOXES.get(image_id, np.ones((len(features), 4), np.float32))
    coded = (base64.b64encode(array.tobytes()).decode() for array in (boxes, features))
    return "\t".join([image_id, "640", "480", str(len(features)), *coded]) + "\r\n"


def packed(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def folder(path, content, name="{}.npz"):
    path.mkdir()
    for i in FEATURES:
        (path / name.format(int(i))).write_bytes(content(i))
    return path


def hdf5(path, datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
    return path


def database(path, content):
    with lmdb.open(str(path), subdir=False, lock=False) as env, env.begin(write=True) as writer:
        writer.put(b"__keys__", pickle.dumps(Trap()))
        for i in FEATURES:
            writer.put(i.encode(), content(i))
    return path


def tsv(root):
    (root / "a.tsv.0").write_text(row("391895") + row("42"), newline="")
    (root / "a.tsv.1").write_text(row("7"), newline="")
    return root


def pytorch_folders(root):
    folder(root / "cocobu_box", lambda i: packed(np.save, BOXES[i]), "{}.npy")
    return folder(root / "cocobu_att", lambda i: packed(np.savez_compressed, feat=FEATURES[i]))


def pytorch_lmdb(root):
    database(root / "cocobu_box.lmdb", lambda i: packed(np.save, BOXES[i]))
    return database(root / "cocobu_att.lmdb", lambda i: packed(np.savez, feat=FEATURES[i]))


def m2(root):
    parts = {"features": FEATURES, "boxes": BOXES, "cls_prob": CLASSES}
    return hdf5(root / "d.hdf5", {f"{i}_{k}": v[i] for k, v in parts.items() for i in FEATURES})


def bottom_up_pytorch(root):
    def content(i):
        sizes = {"image_h": 480, "image_w": 640, "info": np.array(Trap())}
        return packed(np.savez_compressed, x=FEATURES[i], bbox=BOXES[i], **sizes)

    return folder(root / "f", content, "COCO_val2014_{:012}.npz")


def xmodaler(root):
    return folder(
        root / "f",
        lambda i: packed(np.savez, features=FEATURES[i], boxes=BOXES[i], cls_prob=CLASSES[i]),
    )


LAYOUTS = {
    "tsv": (tsv, "boxes size"),
    "npz and boxes": (pytorch_folders, "boxes"),
    "test npz": (lambda r: folder(r / "f", lambda i: packed(np.savez, z=FEATURES[i])), ""),
    "hdf5": (lambda r: hdf5(r / "att.h5", FEATURES), ""),
    "lmdb": (pytorch_lmdb, "boxes"),
    "npy": (lambda r: folder(r / "f", lambda i: packed(np.save, FEATURES[i]), "{}.npy"), ""),
    "m2": (m2, "boxes labels"),
    "bottom-up-attention.pytorch": (bottom_up_pytorch, "boxes size"),
    "x-modaler": (xmodaler, "boxes labels"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(cli, tmp_path, layout):
    write, has = LAYOUTS[layout]
    source = write(tmp_path)
    for _ in range(2):
        assert cli("import-features", source, "--out", tmp_path / "out.h5").status == 0
    store = FeatureStore(tmp_path / "out.h5")
    assert sorted(store.ids) == sorted(FEATURES)
    for i, features in FEATURES.items():
        regions = store.regions(i)
        np.testing.assert_array_equal(regions.features, features.astype(np.float16))
        np.testing.assert_array_equal(regions.boxes, BOXES[i] * ("boxes" in has))
        assert regions.size == ((640, 480) if "size" in has else (0, 0))
        assert store.has_labels == ("labels" in has)
        if store.has_labels:
            np.testing.assert_array_equal(regions.labels, CLASSES[i][:, 1:].argmax(axis=1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_damaged_sources_never_give_a_traceback(cli, tmp_path, layout):
    (tmp_path / "in").mkdir()
    source, rng, statuses = LAYOUTS[layout][0](tmp_path / "in"), random.Random(0), set()
    file = source if source.is_file() else sorted(source.iterdir())[0]
    whole = file.read_bytes()
    for attempt in range(12):
        file.write_bytes(whole[: rng.randrange(len(whole))])
        statuses.add(cli("import-features", source, "--out", tmp_path / f"{attempt}.h5").status)
    assert statuses & {1, 2}


def test_boxes_given_among_the_sources_are_boxes(cli, tmp_path):
    boxes = folder(tmp_path / "boxes", lambda i: packed(np.save, BOXES[i]), "{}.npy")
    features = folder(tmp_path / "f", lambda i: packed(np.savez, feat=FEATURES[i]))
    assert cli("import-features", boxes, features, "--out", tmp_path / "out.h5").status == 0
    np.testing.assert_array_equal(FeatureStore(tmp_path / "out.h5").regions("7").boxes, BOXES["7"])


def test_a_row_written_as_python_3_bytes(cli, tmp_path):
    *head, boxes, features = row("7").split()
    (tmp_path / "a.tsv").write_text("\t".join([*head, f"b'{boxes}'", f"b'{features}'"]))
    assert cli("import-features", tmp_path / "a.tsv", "--out", tmp_path / "out.h5").status == 0
    np.testing.assert_array_equal(FeatureStore(tmp_path / "out.h5").regions("7").boxes, BOXES["7"])


def test_a_photos_other_datasets_in_m2s_file_are_passed_over(cli, tmp_path):
    parts = {"7_features": FEATURES["7"], "7_size": np.array([640, 480]), "7_grid": FEATURES["7"]}
    done = cli("import-features", hdf5(tmp_path / "d.hdf5", parts), "--out", tmp_path / "out.h5")
    assert (done.status, FeatureStore(tmp_path / "out.h5").ids) == (0, ["7"])
    assert "passed over 2 datasets" in done.err


def test_a_row_cut_short_gives_way_to_a_good_copy(cli, tmp_path):
    # The first is cut where it still decodes, as narrower regions.
    rows = [row("42")[:-34] + "\n", row("7")[:-9] + "\n", row("391895"), row("42"), row("391895")]
    (tmp_path / "test.tsv").write_text("".join(rows), newline="")
    done = cli("import-features", tmp_path / "test.tsv", "--out", tmp_path / "out.h5")
    assert done.status == 1
    assert "no good copy of image 7" in done.err
    assert "test.tsv, line 2" in done.err
    assert "image 42" not in done.err
    store = FeatureStore(tmp_path / "out.h5")
    assert (store.ids, store.width) == (["391895", "42"], 12)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (packed(np.save, np.array(Trap())), "pickled objects"),
        (packed(np.savez, feat=np.array([Trap()])), "pickled objects"),
        (packed(np.savez, other=np.ones(3)), "none of feat"),
        (packed(np.savez_compressed, feat=np.zeros((4097, 2))), "limit of 4,096 regions"),
        (packed(np.save, np.full((2, 3), 1e6)), "not finite in float16"),
        (packed(np.savez, feat=np.ones((2, 3)), boxes=np.ones((3, 4))), "but boxes of"),
        (pickle.dumps(Trap()), "Pickles are never read"),
    ],
    ids=range(7),
)
def test_unusable_files_are_named(cli, tmp_path, content, message):
    (tmp_path / "1.npz").write_bytes(content)
    done = cli("import-features", tmp_path / "1.npz", "--out", tmp_path / "out.h5")
    assert (done.status, message in done.err, "1.npz" in done.err) == (2, True, True)


def test_other_features_join_a_store_only_on_the_users_word(cli, tmp_path):
    tsv(tmp_path)
    out = ["--out", tmp_path / "out.h5"]
    assert cli("import-features", tmp_path / "a.tsv.0", *out).status == 0
    assert "--like" in cli("import-features", tmp_path / "a.tsv.1", *out).err
    assert cli("import-features", tmp_path / "a.tsv.1", *out, "--like", out[1]).status == 0
    assert len(FeatureStore(out[1]).ids) == 3


def test_memory_does_not_grow_with_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr(store_writer, "_SHARD_BYTES", 1 << 20)
    features = RANDOM.random((36, 2048), np.float32)
    with (tmp_path / "big.tsv").open("w") as file:
        file.writelines(row(f"i{n}", features) for n in range(200))
    tracemalloc.start()
    assert import_features([tmp_path / "big.tsv"], tmp_path / "out.h5").images == 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "big.tsv").stat().st_size / 5


@pytest.mark.parametrize("view", ["primary", "iod"])
def test_a_model_on_an_imported_view_captions_its_store_but_no_photo(
    cli, configure, scenes, tmp_path, caplog, view
):
    images = read_captions(scenes.karpathy)
    stems = [image.file.rpartition(".")[0] for image in images]
    source = hdf5(tmp_path / "old.h5", {stem: RANDOM.random((3, 9)) for stem in [*stems, "extra"]})
    (tmp_path / "seen.txt").write_text(images[-1].file)
    options = ["--captions", scenes.karpathy, "--trained-on", tmp_path / "seen.txt", "--json"]
    report = cli("import-features", source, "--out", tmp_path / "new.h5", *options).json
    assert (report["images"], report["unlisted"]) == (54, 1)
    config = configure(f"data.{view}={tmp_path / 'new.h5'}", "xe.max_steps=1")
    train(config, "xe")
    assert "trained on 0 of the val and 1 of the test images" in caplog.text
    assert cli("predict", "--model", config.out, "--out", tmp_path / "results.json").status == 0
    done = cli("caption", "--model", config.out, scenes.images)
    assert (done.status, f"{view} view is features imported from old.h5" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((512, 7, 7), (49, 512)),
        ((2048, 36), (36, 2048)),
        ((1, 2048, 1, 1), (1, 2048)),
        ((1, 2048, 19, 29), (551, 2048)),
        ((36, 2048, 1, 1), (36, 2048)),
        ((7, 7, 512), (49, 512)),
        ((1024, 768), (1024, 768)),
    ],
)
def test_channels_may_come_first_and_an_index_is_no_image(cli, tmp_path, shape, expected):
    arrays = {"1": np.ones(shape, "f2"), "image_ids": np.arange(expected[1]), "keys": [b"1"]}
    done = cli("import-features", hdf5(tmp_path / "f.h5", arrays), "--out", tmp_path / "out.h5")
    store = FeatureStore(tmp_path / "out.h5")
    assert (done.status, store.ids, store.regions("1").features.shape) == (0, ["1"], expected)

"""Photos that share a pass of a trained detector have the features that each has alone."""

import pytest
import torch
from PIL import Image

from captioner.data.store import FeatureStore
from ciic.runs.folder import RunFolder
from ciic.views.detector import DetectorView, load_config
from ciic.views.extraction import Shard, extract
from iod.building import build_detector
from iod.config import plain_stage
from iod.detector import Detector
from iod.dictionary import class_sums
from tests.iod.test_batched import SMALL, photo
from tests.simulated_device import DEVICE, simulated_gpu

no_real_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
# At a height of 64, five of them pad to a width of 96, and two to 128.
WIDTHS = [70, 100, 96, 65, 128, 81, 90]


@pytest.fixture
def detector():
    cfg = plain_stage(load_config("iod_small", [*SMALL, "INPUT.MIN_SIZE_TEST", 64]))
    cfg.IOD.REGIONS.COUNT, cfg.MODEL.RPN.POST_NMS_TOPK_TEST = 5, 20
    model = build_detector(cfg)
    for name, value in model.state_dict().items():
        if name.endswith("norm.weight"):
            value.fill_(0.5)
    return Detector(cfg, model, list("abc"), [])


def passes_of(detector):
    """Each pass's number of photos and padded width, and the type of its maps."""
    seen = []

    def note(_, inputs, maps):
        seen.append((len(inputs[0]), inputs[0].shape[3], maps["p3"].dtype))

    detector.for_inference.backbone.register_forward_hook(note)
    return seen


def pixels(widths):
    return [photo(0, 64, width)["image"].permute(1, 2, 0).numpy() for width in widths]


@pytest.mark.parametrize("order", ["RGB", "BGR"])
def test_photos_that_pad_alike_share_a_pass_and_keep_their_regions(detector, order):
    photos, seen = pixels(WIDTHS), passes_of(detector)
    expected = [detector.regions([each])[0] for each in photos]
    seen.clear()
    detector.cfg.INPUT.FORMAT = order
    found = detector.regions([each[:, :, ::-1] if order == "BGR" else each for each in photos])
    assert [each[:2] for each in seen] == [(4, 96), (1, 96), (2, 128)]
    for together, alone in zip(found, expected, strict=True):
        torch.testing.assert_close(vars(together), vars(alone), atol=1e-3, rtol=1e-3)


def test_z_from_shared_passes_is_that_of_single_photos(detector):
    records, seen = [photo(k % 3, 64, width) for k, width in enumerate(WIDTHS)], passes_of(detector)
    together = class_sums(detector.for_inference, [records], 3)
    assert len(seen) == 3
    alone = class_sums(detector.model, [[each] for each in records], 3)
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=1e-4)


@no_real_gpu
@pytest.mark.parametrize("overflows", [False, True])
def test_cuda_takes_float16_unless_that_overflows(detector, overflows):
    if overflows:
        detector.model.backbone.bottom_up.stem.conv1.norm.weight.fill_(1e6)
    photos, boxes = pixels([70]), [[3.3, 4.0, 50.7, 60.0]]
    expected = detector.features_in(photos[0], boxes)
    with simulated_gpu():
        detector.for_inference.to(DEVICE)
        detector.model.to(DEVICE)
        seen = passes_of(detector)
        features = detector.features_in(photos[0], boxes).cpu()
        (regions,) = detector.regions(photos)
    assert [dtype for *_, dtype in seen] == [torch.float16, *[torch.float32] * overflows] * 2
    assert (features - expected).norm() < 5e-3 * expected.norm()
    assert (regions.features.isfinite().all(), regions.boxes.dtype) == (True, torch.float32)


def test_a_store_keeps_its_order_whatever_its_passes_and_shards(detector, tmp_path):
    photos = {f"p{k}": tmp_path / f"{k}.png" for k in range(14)}
    for path, each in zip(photos.values(), pixels(2 * WIDTHS), strict=True):
        Image.fromarray(each).save(path)
    view, (whole, shards) = DetectorView(detector), (RunFolder(tmp_path / n) for n in "ab")
    extract(view, "iod", photos, whole, 6)
    for number in (1, 0):
        extract(view, "iod", photos, shards, 6, Shard(number, 2))
    assert FeatureStore(whole.store("iod")).ids == list(photos)
    assert whole.store("iod").read_bytes() == shards.store("iod").read_bytes()

import torch

from ciic.views.detector import load_config
from iod.building import build_detector
from iod.config import plain_stage
from iod.detector import Detector
from iod.regions import detect_regions


def test_a_folded_detector_gives_the_same_regions():
    sizes = ["INPUT.MIN_SIZE_TEST", 96, "MODEL.DEVICE", "cpu"]
    cfg = plain_stage(load_config("iod_small", sizes))
    model = build_detector(cfg).eval()
    for name, value in model.state_dict().items():
        if ".norm." in name:
            value.uniform_(0.5, 1)
    image = torch.randint(256, (3, 96, 128), dtype=torch.uint8)
    detector = Detector(cfg, model, [], None)
    (fast,) = detector.regions([image.permute(1, 2, 0).numpy()])
    with torch.no_grad():
        (plain,) = detect_regions(model, [image], cfg.IOD.REGIONS.COUNT, cfg.IOD.REGIONS.NMS_THRESH)
    assert len(detector.for_inference.state_dict()) < len(model.state_dict())
    torch.testing.assert_close(vars(fast), vars(plain), rtol=1e-3, atol=1e-2)

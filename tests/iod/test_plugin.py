import math
import pickle

import numpy as np
import pytest
import timm
import torch
from detectron2.modeling import build_model
from detectron2.solver import build_lr_scheduler
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from safetensors.torch import save_file

from iod import DetectorInputError, load_config
from iod.building import build_detector
from iod.config import fit_schedule, plain_stage
from iod.detector import Detector
from iod.dictionary import class_means, class_sums
from iod.pyramid import likeness
from iod.regions import box_features, choose_regions, detect_regions
from iod.weights import load_initial_weights, read_checkpoint
from tests.support import ROOT

COUNTS = torch.tensor([1, 3, 4])


def config(*overrides, name="iod_tiny"):
    fixed = ["MODEL.DEVICE", "cpu", "MODEL.ROI_HEADS.NUM_CLASSES", 3]
    return load_config(ROOT / "configs" / f"{name}.yaml", [*fixed, *overrides])


def picture(height=96, width=96):
    return torch.randint(256, (3, height, width), dtype=torch.uint8)


def trained_predictor(prior="uniform"):
    predictor = build_model(config("IOD.PRIOR", prior)).roi_heads.box_predictor
    predictor.set_dictionary(torch.rand(3, 256), COUNTS)
    for layer in (predictor.cls_score, predictor.do_score):
        torch.nn.init.normal_(layer.weight, std=0.1)
    return predictor


@pytest.mark.parametrize(
    ("prior", "weights"),
    [("uniform", [1 / 3] * 3), ("frequency", [1 / 8, 3 / 8, 4 / 8]), ("none", [1] * 3)],
)
def test_logits_are_eq_3_with_a_constant_moved_into_the_linear_layer(prior, weights):
    predictor, features = trained_predictor(prior), torch.rand(4, 256)
    logits, _ = predictor(features)
    p = {name: value.double().numpy() for name, value in predictor.state_dict().items()}
    p["do_score.weight"][:, 256:] *= p["prior"][0] / weights[0]
    for x, actual in zip(features.numpy(), logits.detach(), strict=True):
        odds = np.exp(p["cls_score.weight"] @ x + p["cls_score.bias"])
        context = sum(weights[i] * odds[i] / odds.sum() * p["dictionary"][i] for i in range(3))
        expected = p["do_score.weight"] @ np.concatenate([x, context]) + p["do_score.bias"]
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_the_old_classifier_learns_without_shaping_the_features():
    predictor, x = trained_predictor(), torch.rand(2, 256, requires_grad=True)
    boxes = Boxes(torch.tensor([[0.0, 0, 9, 9]] * 2))
    truth = Instances((9, 9), proposal_boxes=boxes, gt_boxes=boxes, gt_classes=torch.tensor([0, 3]))
    with EventStorage() as storage:
        losses = predictor.losses(predictor(x), [truth])
    parts = [x, predictor.cls_score.weight, predictor.do_score.weight]

    def reached(name):
        return [g is not None for g in torch.autograd.grad(losses[name], parts, allow_unused=True)]

    assert reached("loss_cls") == [True, False, True]
    assert reached("loss_cls_observed") == [False, True, False]
    assert 0 < storage.history("iod/context_share").latest() < 1


def test_step_0_equals_the_plain_detector():
    cfg = config("MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0)
    plain, plugin = build_model(plain_stage(cfg)).eval(), build_model(cfg).eval()
    torch.nn.init.normal_(plain.roi_heads.box_predictor.cls_score.weight)
    assert not plugin.load_state_dict(plain.state_dict(), strict=False).unexpected_keys
    plugin.roi_heads.box_predictor.set_dictionary(torch.rand(3, 256), COUNTS)
    inputs = [{"image": picture()}]
    with torch.no_grad():
        before, after = (model(inputs)[0]["instances"] for model in (plain, plugin))
    assert len(before) > 10
    assert after.pred_classes.tolist() == before.pred_classes.tolist()
    torch.testing.assert_close(after.scores, before.scores)
    torch.testing.assert_close(after.pred_boxes.tensor, before.pred_boxes.tensor)


def test_the_head_refuses_to_run_without_a_dictionary(tmp_path):
    with pytest.raises(DetectorInputError, match="no confounder dictionary"):
        build_model(config()).eval()([{"image": picture()}])
    torch.save(build_model(plain_stage(config())).state_dict(), tmp_path / "plain.pth")
    with pytest.raises(DetectorInputError, match="dictionary is missing"):
        Detector.open(tmp_path / "plain.pth", config())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (("MODEL.ROI_HEADS.NAME", "Heads"), "No object named 'Heads'"),
        (("MODEL.ROI_BOX_HEAD.NUM_FC", 0, "MODEL.ROI_BOX_HEAD.NUM_CONV", 1), "fully connected"),
    ],
)
def test_a_detector_without_region_features_is_refused(override, message):
    with pytest.raises(DetectorInputError, match=message):
        build_detector(config(*override))


def test_z_is_the_mean_feature_of_each_class(caplog):
    model, samples, features = build_model(plain_stage(config())).eval(), [], []
    for classes in ([0, 2, 0], [], [0]):
        boxes = Boxes(torch.rand(len(classes), 4) * 40 + torch.tensor([0, 0, 45, 45]))
        truth = Instances((96, 96), gt_boxes=boxes, gt_classes=torch.tensor(classes, dtype=int))
        samples.append([{"image": picture(), "instances": truth}])
        maps = model.backbone(model.preprocess_image(samples[-1]).tensor)
        features += box_features(model, maps, [boxes]).detach()
    sums, counts = class_sums(model, samples, 3)
    z = class_means(sums, counts, ["cake", "fork", "cup"])
    cake = (features[0] + features[2] + features[3]) / 3
    torch.testing.assert_close(z, torch.stack([cake, torch.zeros(256), features[1]]))
    assert counts.tolist() == [3, 0, 1]
    assert "for: fork" in caplog.text


def test_regions_are_survivors_by_score_and_then_the_suppressed():
    rows = [
        ([0, 0, math.nan, 9], 0.99),
        ([0, 0, 10, 10], 0.8),
        ([0, 0, 10, 11], 0.9),
        ([5, 5, 5, 9], 0.95),
        ([20, 20, 30, 30], 0.1),
        ([40, 40, 50, 50], math.nan),
    ]
    boxes, scores = (torch.tensor(column) for column in zip(*rows, strict=True))
    assert choose_regions(boxes, scores, 100, 0.5).tolist() == [2, 4, 1]
    assert choose_regions(boxes, scores, 2, 0.5).tolist() == [2, 4]


@torch.no_grad()
def test_each_region_keeps_its_own_feature_class_and_score():
    model = build_model(
        plain_stage(config("MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG", False))
    ).eval()
    predictor = model.roi_heads.box_predictor
    torch.nn.init.normal_(predictor.cls_score.weight)
    (found,) = detect_regions(model, [picture()], 20, 0.5)
    scores, labels = predictor(found.features)[0].softmax(dim=1)[:, :-1].max(dim=1)
    assert len(found.features.unique(dim=0)) == 20
    assert found.labels.tolist() == labels.tolist()
    torch.testing.assert_close(found.scores, scores)


@torch.no_grad()
def test_an_image_without_proposals_still_has_a_region():
    model = build_model(plain_stage(config("MODEL.PROPOSAL_GENERATOR.MIN_SIZE", 500))).eval()
    model.roi_heads.box_predictor.bbox_pred.bias.fill_(1e4)  # pushes boxes out of the picture
    (found,) = detect_regions(model, [picture(64, 96)], 20, 0.5)
    assert found.boxes.tolist() == [[0, 0, 96, 64]]


def test_regions_are_in_the_photos_pixels_and_ignore_batch_mates():
    cfg = plain_stage(config())
    detector = Detector(cfg, build_model(cfg), ["a", "b", "c"], [])
    photos = [
        picture(*size).permute(1, 2, 0).numpy() for size in ((300, 600), (96, 96), (300, 600))
    ]
    for photo, together in zip(photos, detector.regions(photos), strict=True):
        (alone,) = detector.regions([photo])
        torch.testing.assert_close(vars(together), vars(alone), atol=1e-3, rtol=1e-3)
        assert (alone.boxes <= torch.tensor(photo.shape[1::-1] * 2) + 0.01).all()
        assert alone.boxes.max() > max(photo.shape) / 2


@pytest.mark.parametrize(
    ("name", "resnet"),
    [("iod_small", "resnet18"), ("iod_R101", "resnet101"), ("iod_X101", "resnext101_32x8d")],
)
@torch.no_grad()
def test_imagenet_weights_give_timms_features(tmp_path, name, resnet):
    theirs = timm.create_model(resnet, zero_init_last=False).eval()
    for module in theirs.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean):
                values.uniform_(0.1, 0.5)
    save_file(theirs.state_dict(), tmp_path / "resnet.safetensors")
    cfg = config("MODEL.WEIGHTS", str(tmp_path / "resnet.safetensors"), name=name)
    ours, image = build_model(cfg).eval(), picture(64, 64)
    load_initial_weights(ours, cfg)
    mean, std = (torch.tensor(theirs.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    actual = ours.backbone.bottom_up(ours.preprocess_image([{"image": image}]).tensor)["res5"]
    expected = theirs.forward_features(((image / 255 - mean) / std)[None])
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    cfg.INPUT.FORMAT = "BGR"
    with pytest.raises(DetectorInputError, match=r"INPUT\.FORMAT RGB"):
        load_initial_weights(ours, cfg)


def test_a_short_run_has_the_first_rates_of_the_long_one():
    def rates(*overrides):
        cfg = config(*overrides, name="iod_R101")
        optimizer = torch.optim.SGD([torch.zeros(1)], cfg.SOLVER.BASE_LR)
        schedule, seen = build_lr_scheduler(cfg, optimizer), []
        for _ in range(5):
            seen.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            schedule.step()
        return seen

    assert rates("SOLVER.MAX_ITER", 5) == pytest.approx(rates())


def test_files_that_can_run_code_need_the_flag(tmp_path):
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps({"model": {"w": np.ones(2)}}))
    torch.save({"model": {"w": np.ones(2)}}, tmp_path / "arrays.pth")
    for name in ("zoo.pkl", "arrays.pth"):
        with pytest.raises(DetectorInputError, match=f"{name}.*--allow-pickle"):
            read_checkpoint(tmp_path / name)
        assert read_checkpoint(tmp_path / name, allow_pickle=True)["model"]["w"].sum() == 2
    (tmp_path / "unsafe.yaml").write_text("VERSION: 2\nSEED: !!python/object/apply:int ['7']\n")
    with pytest.raises(DetectorInputError, match=r"unsafe\.yaml.*--allow-pickle"):
        load_config(tmp_path / "unsafe.yaml")
    assert load_config(tmp_path / "unsafe.yaml", allow_pickle=True).SEED == 7


@pytest.mark.parametrize("override", [("IOD.PRIOR", "flat"), ("IOD.PRIORS", "none"), ("SEED",)])
def test_bad_overrides_are_refused(override):
    with pytest.raises(DetectorInputError, match=override[0]):
        config(*override)


def test_likeness_is_each_cells_cosine_to_those_around_it():
    maps = torch.randn(2, 8, 6, 7)
    windows = likeness(maps).unflatten(1, (9, 9))
    for y, x, down, right in [(2, 3, 1, 1), (0, 6, 4, -4), (5, 0, -2, 0)]:
        cosine = torch.cosine_similarity(maps[:, :, y, x], maps[:, :, y + down, x + right])
        torch.testing.assert_close(windows[:, 4 + down, 4 + right, y, x], cosine)
    assert (windows[:, :4, :, 0] < 0).all()


def test_the_schedule_follows_the_data_unless_it_is_given():
    def steps(photos, *overrides):
        solver = config(*overrides, name="iod_siglip").SOLVER
        fit_schedule(solver, photos)
        assert solver.WARMUP_ITERS <= solver.MAX_ITER
        return solver.MAX_ITER

    assert [steps(photos) for photos in (5, 300, 2000, 30_000)] == [51, 729, 2500, 15_000]
    assert steps(30_000, "SOLVER.MAX_ITER", 7) == 7


@pytest.mark.parametrize("heads", ["StandardROIHeads", "InterventionalROIHeads"])
def test_scores_take_in_the_proposals_objectness(heads):
    model = build_detector(config("IOD.OBJECTNESS", 2.0, "MODEL.ROI_HEADS.NAME", heads))
    proposals = Instances((9, 9), objectness_logits=torch.tensor([0.0, 50.0]))
    (found,) = model.roi_heads.box_predictor.predict_probs((torch.zeros(2, 4), None), [proposals])
    assert found[:, 0].tolist() == [1 / 16, 1 / 4]

"""Steps that CUDA graphs replay, under the stand-in of tests/simulated_graphs.py."""

import contextlib
import functools
import math
import random
import runpy
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

from captioner import registry, write_store
from captioner.checkpoint import Checkpoint
from captioner.config import load_config
from captioner.data.batches import Batches
from captioner.data.store import FeatureStore
from captioner.generation import search
from captioner.modeling.decoder import ITDLayer
from captioner.modeling.tokens import PAD
from captioner.runtime import graphs
from captioner.runtime.processes import Group
from captioner.training import trainer
from captioner.training.progress import Progress
from captioner.training.recordable import obstacle
from captioner.training.replayed_step import ReplayedStepper
from captioner.training.step import Stepper
from captioner.training.trainer import train
from ciic.formats.annotations import read_splits
from tests.simulated_device import DEVICE, simulated_gpu
from tests.support import ROOT, small_model

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")

# Each at another rate. A validation follows the seventh, which ends the epoch.
STEPS = 12
SHORT = [f"device={DEVICE}", "data.workers=0", "decode.max_words=5", "scst.candidates=3"]
SHORT += [
    f"{stage}.{setting}"
    for stage in ("xe", "scst")
    for setting in (f"max_steps={STEPS}", "batch_size=6", "checkpoint_steps=5")
]
SHORT += ["xe.lr=0.003", "scst.lr=0.003", "scst.schedule=cosine"]
NO_DROPOUT = ["model.dropout=0", "model.input_dropout=0"]
# All have ragged regions, and unless they say otherwise a clipped norm.
CASES = {
    "xe": "precision=auto",
    "xe, smoothed": "xe.label_smoothing=0.1 xe.clip_norm=null xe.clip_value=0.01",
    "xe, weighted": "grounded=true data.instances={instances} xe.backdoor=1 xe.swap=0.5",
    "xe, muon": "xe.optimizer=muon xe.drop_regions=0.5",
    "scst": "precision=auto",
    "scst, by words": "scst.mean_over=words scst.clip_value=0.001 scst.optimizer=muon",
    "scst, sampled": "scst.search=sample scst.temperature=0.7",
    "scst, greedy": "scst.search=sample scst.baseline=greedy",
}


class Run(NamedTuple):
    losses: list
    history: list
    last: Checkpoint
    replays: int
    log: str


@pytest.fixture(autouse=True)
def quick_recordings(monkeypatch):
    monkeypatch.setattr(graphs, "gc", mock.Mock())


@pytest.fixture
def run(configure, scenes, tmp_path):
    """Trains a case on the pretended GPU, and keeps each step's loss."""
    splits = read_splits(scenes.karpathy)

    def trained(case, name, *more, stop_at=None):
        stage = case.partition(",")[0]
        settings = [*SHORT, *CASES[case].format(instances=scenes.instances).split(), *more]
        if stage == "scst":
            start = tmp_path / "start/xe/best.pt"
            if not start.exists():
                quick = ["device=cpu", "xe.max_steps=2"]
                train(configure(*settings, *quick, f"out={start.parents[1]}"), "xe", splits)
            settings.append(f"scst.init={start}")
        config, losses, add = configure(*settings, f"out={tmp_path / name}"), [], Progress.add_step

        def note(self, result, rate):
            losses.append(result.loss)
            add(self, result, rate)
            if self.step == stop_at:
                raise KeyboardInterrupt

        stopping = pytest.raises(KeyboardInterrupt) if stop_at else contextlib.nullcontext()
        with mock.patch.object(Progress, "add_step", note), simulated_gpu() as gpu, stopping:
            train(config, stage, splits)
        assert not gpu.driver.graphs, "the stage has not released its graphs"
        last = Checkpoint.load(Path(config.out, stage, "last.pt"))
        log = Path(config.out, stage, "log.txt").read_text()
        history = last.training["history"]
        return Run(list(map(float, losses)), history, last, gpu.driver.replays, log)

    return trained


def require_replays_change_nothing(run, case):
    with mock.patch.object(graphs, "MOST_GRAPHS", 0):
        unrecorded = run(case, "unrecorded")
    begun, resumed = run(case, "replayed", stop_at=6), run(case, "replayed")
    assert begun.last.step == 5
    assert "not replayed" not in resumed.log, "it waits"
    assert (unrecorded.replays, begun.replays >= 2, resumed.replays >= 3) == (0, True, True)
    assert len(set(unrecorded.losses)) >= STEPS - 2
    assert [*begun.losses, *resumed.losses[1:]] == unrecorded.losses, "other losses"
    assert resumed.history == unrecorded.history, "other validations"
    ours, theirs = (each.last.model.state_dict() for each in (resumed, unrecorded))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    for group in resumed.last.training["optimizer"]["param_groups"]:
        assert (type(group["lr"]), group["capturable"]) == (float, False), "other options"


def test_a_layer_with_boxes_is_replayed(run, plug_in, stores, tmp_path, monkeypatch):
    plug_in(ROOT / "examples/geometric_layer.py")
    random, more = np.random.default_rng(0), ["model.encoder_layer=geometric xe.drop_regions=0.3"]
    for view in ("primary", "iod"):
        store = FeatureStore(stores / f"{view}.h5")
        features = {i: store.features(i) for i in store.ids}
        boxes = {i: np.sort(random.random((store.count(i), 4))) for i in store.ids}
        write_store(tmp_path / view, features, boxes=boxes, sizes=dict.fromkeys(boxes, (1, 1)))
        more.append(f"data.{view}={tmp_path / view}")
    monkeypatch.setitem(CASES, "xe, boxes", " ".join(more))
    require_replays_change_nothing(run, "xe, boxes")


def in_float64():
    """So that rounding cannot decide between two of a beam's captions."""

    def doubled(*arguments, plain=trainer.open_stage):
        start = plain(*arguments)
        start.state.model.double()
        return start

    return mock.patch.object(trainer, "open_stage", doubled)


def require_ordinary_steps(run, case, *more):
    def fixed_draws(images, count, _, device, generator=None):
        return (torch.arange(count, device=device)[:, None] + 0.5).repeat(images, 1, 1) / count

    with mock.patch.object(torch, "rand", fixed_draws), in_float64():
        replayed = run(case, "graphs", "precision=float32", *more)
        ordinary = run(case, "ordinary", "precision=float32", "graphs=false", *more)
    assert (replayed.replays >= 3, ordinary.replays) == (True, 0)
    assert replayed.losses == pytest.approx(ordinary.losses, abs=1e-6), "other losses"
    ours, theirs = (each.last.model.state_dict() for each in (replayed, ordinary))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)
    assert [each["loss"] for each in replayed.history] == pytest.approx(
        [each["loss"] for each in ordinary.history], rel=1e-6
    )


@pytest.mark.parametrize("case", CASES)
def test_replays_change_no_number_also_after_a_validation_and_a_stop(run, case):
    require_replays_change_nothing(run, case)


@pytest.mark.parametrize("case", CASES)
def test_replayed_steps_are_the_ordinary_ones(run, case, monkeypatch):
    # Muon would round its matrices to bfloat16, which magnifies any difference.
    monkeypatch.setattr("ciic.grounded.muon.has_bfloat16", lambda _: False)
    # SCST must do without the model's dropout by itself.
    require_ordinary_steps(run, case, *(NO_DROPOUT if case.startswith("xe") else []))


def assigning_one_element(patch):
    start = search._Run.start

    def planted(*arguments, **options):
        state = start(*arguments, **options)
        state.ended[PAD] = 0
        return state

    patch.setattr(search._Run, "start", planted)


def rate_from_python(patch):
    step, rates = ReplayedStepper._step, []
    patch.setattr(ReplayedStepper, "_step", lambda *a: rates.append(a[-1]) or step(*a))
    patch.setattr(ReplayedStepper, "_update", lambda self, _: Stepper._update(self, rates[-1]))


def options_left_in_the_optimiser(patch):
    set_options = ReplayedStepper._set_options
    patch.setattr(ReplayedStepper, "_set_options", lambda s, **_: set_options(s, capturable=True))


def options_set_only_at_the_start(patch):
    begin, set_options = ReplayedStepper.__init__, ReplayedStepper._set_options

    def planted(self, *arguments):
        begin(self, *arguments)
        set_options(self, capturable=True)

    def load(self, saved):
        for group in saved["optimizer"]["param_groups"]:
            group.update(lr=0.1, capturable=False)
        Stepper.load_state_dict(self, saved)

    patch.setattr(ReplayedStepper, "__init__", planted)
    patch.setattr(ReplayedStepper, "_set_options", lambda *_, **__: None)
    patch.setattr(ReplayedStepper, "load_state_dict", load)


def versions_unchanged_in(method):
    def plant(patch):
        def mark(self):
            if sys._getframe(1).f_code.co_name != method:
                Stepper._mark_weights_changed(self)

        patch.setattr(ReplayedStepper, "_mark_weights_changed", mark)

    return plant


def eval_only_at_the_first_step(patch):
    step = ReplayedStepper._step

    def planted(self, *arguments):
        if not self.steps:
            self.model.eval()
        with mock.patch.object(self.model, "eval", return_value=self.model):
            return step(self, *arguments)

    patch.setattr(ReplayedStepper, "_step", planted)


@pytest.mark.parametrize(
    ("plant", "case", "failure"),
    [
        (assigning_one_element, "scst", "it waits"),
        (rate_from_python, "xe", "other losses"),
        (options_left_in_the_optimiser, "xe", "other options"),
        (options_set_only_at_the_start, "xe", "capturable is False"),
        (versions_unchanged_in("_search"), "scst", "other losses"),
        (versions_unchanged_in("_step"), "xe", "other validations"),
    ],
)
def test_the_proof_fails_on_a_planted_fault(run, plant, case, failure, monkeypatch):
    plant(monkeypatch)
    with pytest.raises((AssertionError, RuntimeError), match=failure):
        require_replays_change_nothing(run, case)


def test_scst_is_recorded_without_dropout_also_after_the_trainer_has_set_it_again(run, monkeypatch):
    settings = ["scst.validate_steps=1", "scst.max_steps=5"]
    require_ordinary_steps(run, "scst", *settings)
    eval_only_at_the_first_step(monkeypatch)
    with pytest.raises(AssertionError, match="other losses"):
        require_ordinary_steps(lambda case, name, *s: run(case, f"{name}2", *s), "scst", *settings)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x * x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x.cpu(),
        lambda x: x + torch.tensor([1.0], device=DEVICE),
        lambda x: x + torch.ones(3).to(DEVICE),
        lambda x: x[[0, 2]],
        lambda x: x.__setitem__(0, 1.0),
    ],
)
def test_a_read_or_a_copy_fails_a_recording_and_is_found_before_one(mistake):
    with simulated_gpu() as gpu:
        x, stage = torch.ones(3, device=DEVICE), graphs.Graphs(DEVICE)
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(mock.Mock()):
            mistake(x)
        stage.run("work", mistake, x)
        with pytest.raises(graphs.WaitsForDevice, match=r"line \d+ of "):
            stage.run("work", mistake, x)
        assert (gpu.driver.recorded, torch.cuda.get_sync_debug_mode()) == (0, "default")


def test_a_replay_freezes_python_and_its_outputs_are_kept():
    numbers = iter(range(9))
    with simulated_gpu():
        stage, total = graphs.Graphs(DEVICE), torch.zeros(1, device=DEVICE)

        def work(x):
            return total.add_(x) + torch.tensor(100.0 * next(numbers))

        found = [stage.run("work", work, x.to(DEVICE)) for x in torch.arange(1.0, 5).split(1)]
        assert [each.item() for each in found] == [1, 103, 206, 210]


def test_graphs_are_few_and_a_rare_shape_runs_unrecorded():
    draw = random.Random(0)
    sizes = [draw.choice([1, 2, 3]) if n % 4 else draw.randint(4, 80) for n in range(600)]
    with simulated_gpu() as gpu:
        stage = graphs.Graphs(DEVICE)
        for size in sizes:
            assert stage.run("sum", torch.sum, torch.ones(size, device=DEVICE)).item() == size
        assert gpu.driver.recorded == graphs.MOST_GRAPHS
        assert 444 <= gpu.driver.replays < 550
        # A later stage's graphs need a pool of their own.
        stage.release()
        for _ in range(3):
            assert stage.run("sum", torch.sum, torch.ones(99, device=DEVICE)).item() == 99


def test_workers_pad_the_batches(run, monkeypatch):
    alone, finished, calls = run("xe", "alone"), Batches._finished, []
    monkeypatch.setattr(Batches, "_finished", lambda *a: calls.append(1) or finished(*a))
    assert run("xe", "workers", "data.workers=1").losses == alone.losses
    assert not calls


@pytest.fixture
def plugins(monkeypatch):
    for each in (registry.MODELS, registry.LOSSES, registry.REWARDS):
        monkeypatch.setattr(each, "_makers", dict(each._makers))
    monkeypatch.setattr(registry, "_settings", {})
    for name in ("gated_layer", "recurrent_captioner", "own_loss"):
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))

    @registry.MODELS.register("heir", registry._settings["gated"])
    class Heir(registry.MODELS["gated"]):
        pass

    @registry.MODELS.register("waiting")
    class Waiting(ITDLayer):
        recordable = True

        def forward(self, x, *others):
            return super().forward(x, *others) * math.isfinite(x.sum().item())

    @registry.REWARDS.register("drawn")
    def drawn(_):
        draw = random.Random(0)
        return lambda _, candidates: [draw.random() for _ in candidates]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("graphs=false", "graphs=false"),
        ("xe.accumulate=2", "xe.accumulate"),
        ("xe.losses=unlikelihood", "the loss unlikelihood"),
        ("model.decoder_layer=heir", "Heir does not declare"),
        ("model.name=recurrent", "RecurrentCaptioner does not declare"),
    ],
)
def test_anything_else_is_neither_recorded_nor_padded_and_the_log_says_why(
    run, plugins, setting, cause, monkeypatch
):
    monkeypatch.setattr("captioner.data.batches.Batch.padded", None)
    done = run("xe", "run", setting, "xe.max_steps=3")
    (line,) = [line for line in done.log.splitlines() if "CUDA graphs" in line]
    assert (cause in line, done.replays) == (True, 0)


def test_several_processes_and_float16_are_not_recorded():
    find = functools.partial(obstacle, small_model())
    assert find(load_config("paper"), "xe", Group(DEVICE)) is None
    assert "several processes" in find(load_config("paper"), "xe", Group(DEVICE, 0, 2))
    assert "float16" in find(load_config("paper", ["precision=float16"]), "xe", Group(DEVICE))


@pytest.mark.parametrize("case", ["xe", "scst"])
def test_a_layer_that_waits_for_the_device_goes_on_with_ordinary_steps(
    run, plugins, case, monkeypatch
):
    settings, padded = ["model.decoder_layer=waiting", "precision=float32", *NO_DROPOUT], []
    step = Stepper._passes

    def passes(self, objective, batches, shares):
        batch = next(iter(batches))
        padded.append(batch.is_padded)
        return step(self, objective, [batch], shares)

    with in_float64():
        ordinary = run(case, "ordinary", *settings, "graphs=false")
        monkeypatch.setattr(Stepper, "_passes", passes)
        found = run(case, "found", *settings)
    (line,) = [line for line in found.log.splitlines() if "CUDA graphs" in line]
    assert "waits for the device" in line
    assert (found.replays, padded[0], any(padded[1:])) == (0, True, False)
    assert found.losses == pytest.approx(ordinary.losses, abs=1e-6)


def test_the_example_layer_and_any_reward_are_replayed(run, plugins):
    require_ordinary_steps(run, "scst", "model.decoder_layer=gated", "scst.reward=drawn")


def test_a_divergence_is_noticed_in_replayed_steps(run):
    with pytest.raises(trainer.TrainingError, match="not finite"):
        run("xe", "run", "xe.lr=1e9")

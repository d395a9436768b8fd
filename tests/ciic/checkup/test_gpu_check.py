import copy
import re
import shutil
import sys
import time

import pytest
import torch

from captioner.errors import TrainingError
from captioner.runtime import graphs
from captioner.training import trainer
from captioner.training.step import Stepper
from ciic.checkup import checks, report
from ciic.cli import main
from ciic.scenes import SceneFiles
from tests import simulated_graphs
from tests.simulated_device import DEVICE, Placement, simulated_gpu


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A whole run on the CPU: its status, its report, its checks, and what commands said."""
    folder, said, python = tmp_path_factory.mktemp("checks"), [], checks._python
    made = checks.Checks(folder, torch.device("cpu"), quick=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "Checks", lambda *_, **__: made)
        patch.setattr(checks, "_python", lambda *a: said.append(python(*a)) or said[-1])
        status = main(["gpu-check", "--device", "cpu", "--quick", "--out", str(folder / "r.txt")])
    return status, (folder / "r.txt").read_text(), made, said


@pytest.fixture
def again(checked, tmp_path):
    """The same checks, without what the first run trained beside its model."""
    made = copy.copy(checked[2])
    made.run = shutil.copytree(made.run, tmp_path / "run")
    return made


def test_the_cpu_form_runs_every_check(checked):
    status, text, *_ = checked
    assert status == 0, text
    passed = re.findall(r"(?m)^(\w+) \(\d+ s\) passed", text)
    for_a_gpu = {"graphs", "mixed_precision", "tf32"}
    for_a_gpu |= {name for name in report.CHECKS if name.startswith("benchmark_")}
    assert set(report.CHECKS) - set(passed) <= for_a_gpu


class Faulty(Placement):
    """A card whose linear layers are wrong whenever `when` holds of their result."""

    def __init__(self, when):
        super().__init__()
        self.when = when

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = super().__torch_function__(function, types, arguments, options)
        is_hit = getattr(function, "__name__", "") == "linear" and self.holds(result)
        return self.marked(result.flip(-1)) if is_hit and self.when(result) else result


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
@pytest.mark.parametrize(
    ("name", "when"),
    [
        ("same_as_cpu", lambda _: True),
        ("mixed_precision", lambda result: result.dtype == torch.bfloat16),
        ("tf32", lambda _: torch.backends.cuda.matmul.allow_tf32),
    ],
)
def test_a_sound_card_passes_and_one_that_computes_wrongly_fails(
    again, name, when, tmp_path, monkeypatch
):
    again.device = DEVICE
    again.settings = [*again.settings, f"device={DEVICE}", "data.workers=0", "decode.max_words=6"]
    # A CPU's float16 is too slow, and the gradients' scaler needs real CUDA.
    monkeypatch.setattr(checks, "_REDUCED", {"cuda": ()})
    with simulated_gpu():
        assert getattr(again, name)()
    again.run = shutil.copytree(again.run, tmp_path / "other" / "run")
    with simulated_gpu(Faulty(when)), pytest.raises(checks.Failed):
        getattr(again, name)()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
def test_graphs_that_do_nothing_or_are_never_replayed_fail(again, tmp_path, monkeypatch):
    again.device = DEVICE
    again.settings = [*again.settings, f"device={DEVICE}", "data.workers=0", "decode.max_words=6"]
    with simulated_gpu():
        assert re.search(r"in XE, [1-9] of 5 steps.*in SCST, [1-9] of 5 steps", again.graphs())
    for owner, name, fault, message in (
        (simulated_graphs.Graph, "replay", lambda graph: None, "differ|not finite"),
        (graphs, "MOST_GRAPHS", 0, "0 of 5 steps"),
    ):
        again.run = shutil.copytree(again.run, tmp_path / name / "run")
        monkeypatch.setattr(owner, name, fault)
        with simulated_gpu(), pytest.raises((checks.Failed, TrainingError), match=message):
            again.graphs()


def test_a_compiler_that_computes_wrongly_fails(again, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda layer, **_: lambda *a: layer(*a).flip(-1))
    with pytest.raises(checks.Failed, match="losses on val differ"):
        again.compile()


def test_the_checks_end_when_their_time_is_over(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "CHECKS", ("graphs", "train", "resume"))
    monkeypatch.setattr(report, "MOST_SECONDS", 2)
    monkeypatch.setattr(checks, "write_scenes", lambda folder, _: SceneFiles.under(folder))
    monkeypatch.setattr(checks.Checks, "train", lambda _: time.sleep(600))
    cli("gpu-check", "--device", "cpu", "--quick", "--out", tmp_path / "r.txt")
    outcomes = re.findall(r"(?m)^\w+ \(\d+ s\) ([^:]+)", (tmp_path / "r.txt").read_text())
    assert outcomes == ["skipped", "NOT FINISHED", "NOT FINISHED"]


def test_a_resume_that_forgets_the_optimiser_fails(again, monkeypatch):
    monkeypatch.setattr(Stepper, "load_state_dict", lambda *_: None)
    with pytest.raises(checks.Failed, match="steps differ"):
        again.resume()


def test_two_processes_that_take_other_steps_than_one_fail(again, monkeypatch):
    def first_process_alone(*_):
        with monkeypatch.context() as patch:
            divide = trainer.divide_batch
            patch.setattr(trainer, "divide_batch", lambda batch, *a: divide(batch[::2], *a))
            trainer.train(again._config("two", *checks._NO_DROPOUT, "xe.max_steps=3"), "xe")

    monkeypatch.setattr(checks, "_python", first_process_alone)
    with pytest.raises(checks.Failed, match="steps differ"):
        again.two_processes()


def test_a_detector_that_has_learned_nothing_fails(checked, again, monkeypatch):
    again.quick = False
    monkeypatch.setattr(checks, "_python", lambda *_: checked[3][0])
    with pytest.raises(checks.Failed, match="AP50"):
        again.train_iod()


@pytest.mark.parametrize(
    "name", [n for n in report.CHECKS if n.startswith(("ext", "train", "bench"))]
)
def test_a_command_that_ends_badly_fails(again, name, monkeypatch):
    again.device = DEVICE
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(checks.Failed, match="status 1"):
        getattr(again, name)()


def test_a_failure_is_reported_without_paths_and_the_rest_goes_on(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "CHECKS", ("same_as_cpu", "benchmark"))
    monkeypatch.setattr(checks.Checks, "benchmark", lambda _: "fast")
    assert cli("gpu-check", "--device", "cpu", "--quick", "--out", tmp_path / "r.txt").status == 1
    text = (tmp_path / "r.txt").read_text()
    assert re.search(r"(?s)same_as_cpu .* FAILED: .*no such run folder.*passed: fast", text)
    assert '"/' not in text


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_does_not_pass_on_the_cpu_instead(cli):
    done = cli("gpu-check")
    assert (done.status, "--device cpu" in done.err) == (2, True)

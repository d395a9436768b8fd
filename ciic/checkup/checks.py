"""Each check, on generated scenes. One returns what it measured, and raises if it fails."""

import contextlib
import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import torch

from captioner.checkpoint import Checkpoint
from captioner.config import Config, load_config
from captioner.data.batches import Batches, Targets
from captioner.generation.decoding import Decoding
from captioner.generation.stored import caption_images
from captioner.runtime.devices import has_bfloat16
from captioner.training.objectives import CrossEntropy
from captioner.training.trainer import train

from ..formats.annotations import read_splits
from ..runs.detector.source import has_detectron2
from ..runs.loading import load_store_captioner
from ..scenes import write_scenes

_ROOT = Path(__file__).resolve().parents[2]
_STEPS = "paper_xe_step,paper_scst_step"
_STOCK_BYTES = 20 * 2**30
# Beside bfloat16, which not every card has.
_REDUCED = {"cuda": ("float16",)}
_NO_DROPOUT = ("model.dropout=0", "model.input_dropout=0")


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


def _require(holds: object, measured: str) -> str:
    if not holds:
        raise Failed(measured)
    return measured


def _python(*arguments: object) -> str:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    _require(not done.returncode, f"status {done.returncode}: {done.stderr[-3000:]}")
    return done.stdout


def _benchmark(name: str, *arguments: object) -> str:
    if not (script := _ROOT / "benchmarks" / name).is_file():
        raise Skipped("the benchmark is only in a checkout")
    return json.dumps(json.loads(_python(script, *arguments)))


class Checks:
    """`quick` shrinks the work to what shows that the checks themselves run."""

    def __init__(self, folder: Path, device: torch.device, *, quick: bool = False) -> None:
        self.run, self.device, self.quick = folder / "run", device, quick
        self.scenes = write_scenes(
            folder / "scenes", {"train": 32 if quick else 300, "val": 8, "test": 24}
        )
        iod = self.run / "features" / "iod.h5" if has_detectron2() else "null"
        self.settings = [f"device={device}", f"data.captions={self.scenes.karpathy}"]
        self.settings += [f"data.primary={self.run}/features/primary.h5", f"data.iod={iod}"]
        self.settings += [f"model.uft={has_detectron2()}", "model.dropout=0.1", "xe.warmup_steps=4"]
        self.settings += ["grounded=true", f"data.instances={self.scenes.instances}"]
        self.settings += [f"xe.epochs={4 if quick else 8}", "xe.validate_epochs=8"]

    def train_iod(self) -> str:
        if not has_detectron2():
            raise Skipped("detectron2 is not installed")
        scenes = self.scenes
        options = {
            "DATA.CAPTIONS": scenes.karpathy,
            "DATA.IMAGES": scenes.images,
            "DATA.INSTANCES": scenes.instances,
            "OUTPUT_DIR": self.run / "detector",
            "MODEL.DEVICE": self.device,
            "SOLVER.MAX_ITER": 4 if self.quick else 200,
            "SOLVER.AMP.ENABLED": True,
            # By the memory, which on a CPU would leave the batch norms too few photos.
            "IOD.PASS_SIZE": -1 if self.device.type == "cuda" else 4,
        }
        pairs = (each for pair in options.items() for each in pair)
        scores = json.loads(
            _python("-m", "ciic", "train-iod", "--config-file", "iod_tiny", "--json", *pairs)
        )
        found = scores["interventional"].get("AP50") or 0
        return _require(self.quick or found > 30, f"AP50 {found:.1f}")

    def extract(self) -> str:
        data = [
            "--captions",
            self.scenes.karpathy,
            "--images",
            self.scenes.images,
            "--out",
            self.run,
        ]
        views = ["--view", "both" if has_detectron2() else "primary", "--device", self.device]
        said = _python("-m", "ciic", "extract", *data, *views, "--preset", "tiny", "primary.grid=4")
        return said.strip().rpartition(": ")[2]

    def train(self) -> str:
        options = ["--config", "tiny", *self.settings, f"out={self.run}/captioner"]
        said = {s: _python("-m", "ciic", "train", "--stage", s, *options) for s in ("xe", "scst")}
        return "; ".join(
            f"{stage}: {text.strip().rpartition(': ')[2]}" for stage, text in said.items()
        )

    def same_as_cpu(self) -> str:
        member, splits = load_store_captioner(self.run), read_splits(self.scenes.karpathy)
        checkpoint, images, found = member.checkpoint, splits["test"], []
        batch = Batches(images, member.views, Targets(images, checkpoint.vocabulary, 20))[
            list(range(16))
        ]
        for device in (torch.device("cpu"), self.device):
            model = checkpoint.model.to(device)
            loss = CrossEntropy()(model, batch.to(device)).loss
            gradient = torch.cat(
                [g.flatten() for g in torch.autograd.grad(loss, list(model.parameters()))]
            )
            decodings = (Decoding(), Decoding(consensus="both"))
            captions = [c for d in decodings for c in caption_images([member], images, d).values()]
            found.append((gradient.cpu(), captions))
        (ours, expected), (theirs, captions) = found
        gap, same = (
            float((ours - theirs).norm() / ours.norm()),
            sum(map(str.__eq__, expected, captions)),
        )
        measured = f"gradients differ by {gap:.1e}; {same} of {len(captions)} captions are the same"
        return _require(gap < 1e-2 and same >= 0.9 * len(captions), measured)

    def mixed_precision(self) -> str:
        precisions = [
            *(["bfloat16"] if has_bfloat16(self.device) else []),
            *_REDUCED.get(self.device.type, ()),
        ]
        if not precisions:
            raise Skipped("this device has no reduced precision")
        losses = {
            each: train(self._config(each, f"precision={each}"), "xe")[-1]["loss"]
            for each in ("float32", *precisions)
        }
        measured = "the loss on val: " + ", ".join(f"{k} {v:.3f}" for k, v in losses.items())
        return _require(all(each < 1.1 * losses["float32"] for each in losses.values()), measured)

    def graphs(self) -> str:
        self._require_cuda()
        measured = self._beside_plain("graphs")
        for stage in ("xe", "scst"):
            log = Path(self._config("graphs-True").out, stage, "log.txt").read_text()
            said = re.findall(r": (.*CUDA graphs.*)", log)[-1]
            has_replayed = re.match("[1-9]", said)
            measured = _require(has_replayed, f"{measured}; in {stage.upper()}, {said}")
        return measured

    def tf32(self) -> str:
        self._require_cuda()
        return self._beside_plain("tf32")

    def compile(self) -> str:
        # Generating code takes a minute, so a quick check only traces.
        with (
            torch.compiler.set_stance(force_backend="eager")
            if self.quick
            else contextlib.nullcontext()
        ):
            return self._beside_plain("compile")

    def _beside_plain(self, setting: str) -> str:
        """Both stages' first steps, with a setting and without."""
        # Few shapes, so that there is little to compile, and the third step can be replayed.
        steps, size = (5, 4) if self.quick else (20, 12)
        more = [*_NO_DROPOUT, f"xe.max_steps={steps}", f"xe.batch_size={size}"]
        more += [f"scst.max_steps={steps}", f"scst.batch_size={size}", "scst.search=beam"]
        losses = []
        for value in (False, True):
            config = self._config(f"{setting}-{value}", *more, f"{setting}={value}")
            losses.append([train(config, stage)[-1]["loss"] for stage in ("xe", "scst")])
        gap = max(abs(ours / plain - 1) for plain, ours in zip(*losses, strict=True))
        return _require(gap < 0.02, f"the losses on val differ by {gap:.1e}")

    def resume(self) -> str:
        # A cosine would depend on where the first part ends.
        settings = ["xe.schedule=constant", "xe.max_steps=6"]
        for name, more in (("whole", []), ("broken", ["xe.max_steps=3"]), ("broken", [])):
            train(self._config(name, *settings, *more), "xe")
        gap = self._gap("whole", "broken")
        return _require(
            gap <= (0 if self.device.type == "cpu" else 1e-2), f"the steps differ by {gap:.1e}"
        )

    def two_processes(self) -> str:
        if self.device.type == "cuda" and torch.cuda.device_count() < 2:
            raise Skipped("there is one card")
        settings = [*_NO_DROPOUT, "xe.max_steps=3"]
        train(self._config("one", *settings), "xe")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            meeting = ["--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
        command = [
            "-m",
            "ciic",
            "train",
            "--stage",
            "xe",
            "--config",
            "tiny",
            *self.settings,
            *settings,
        ]
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, *meeting]
        _python(*launcher, *command, f"device={self.device.type}", f"out={self.run.parent / 'two'}")
        gap = self._gap("one", "two")
        return _require(gap < 1e-2, f"the steps differ by {gap:.1e}")

    def benchmark(self) -> str:
        """As the commands run by default, beside torch's own Transformer."""
        return self._timed(f"{_STEPS},paper_validation,textbook_xe_step,textbook_scst_step")

    def benchmark_photos(self) -> str:
        """`verify`, and `caption` with the starter and with SmolVLM. It downloads 3 GB once."""
        self._require_cuda()
        try:
            return _benchmark(
                "photos.py", "--device", self.device, "--count", 8 if self.quick else 512
            )
        except Failed as failure:
            if re.search("is not downloaded yet|cannot be downloaded", str(failure)):
                raise Skipped("its models cannot be downloaded here") from failure
            raise

    def benchmark_unrecorded(self) -> str:
        self._require_cuda()
        return self._timed(_STEPS, "graphs=false")

    def benchmark_detector(self) -> str:
        """Beside stock detectron2, whose one pass of 16 photos needs 14 GB."""
        self._require_cuda()
        has_room = self.quick or torch.cuda.mem_get_info(self.device)[0] > _STOCK_BYTES
        return self._timed("detector_step,stock_detector_step" if has_room else "detector_step")

    def benchmark_extraction(self) -> str:
        self._require_cuda()
        return self._timed("dictionary,iod_extraction,primary_extraction")

    def benchmark_compiled_detector(self) -> str:
        self._require_cuda()
        return self._timed("detector_step", "IOD.COMPILE=True")

    def benchmark_compiled(self) -> str:
        self._require_cuda()
        return self._timed(_STEPS, "compile=true")

    def _timed(self, tasks: str, *settings: str) -> str:
        options = ["--json", "--device", self.device, "--only", "reward" if self.quick else tasks]
        return _benchmark("speed.py", *options, *settings)

    def _require_cuda(self) -> None:
        if self.device.type != "cuda":
            raise Skipped("it is for CUDA")

    def _config(self, name: str, *more: str) -> Config:
        return load_config("tiny", [*self.settings, f"out={self.run.parent / name}", *more])

    def _gap(self, *names: str) -> float:
        """Between Adam's means of two runs' gradients."""
        saved = (
            Checkpoint.load(self.run.parent / name / "xe" / "last.pt").training or {}
            for name in names
        )
        ours, theirs = (
            torch.cat([state["exp_avg"].flatten() for state in each["optimizer"]["state"].values()])
            for each in saved
        )
        return float((ours - theirs).norm() / ours.norm())

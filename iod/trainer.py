"""detectron2's trainer and COCO evaluator, set up for one stage."""

import contextlib
import copy
import functools
import io
import math
import tempfile
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import (
    DatasetCatalog,
    MetadataCatalog,
    build_detection_test_loader,
)
from detectron2.engine import DefaultTrainer, HookBase, hooks
from detectron2.evaluation import COCOEvaluator, inference_on_dataset
from detectron2.modeling import GeneralizedRCNN
from detectron2.solver import get_default_optimizer_params
from detectron2.solver.build import maybe_add_gradient_clipping
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from fvcore.nn.precise_bn import get_bn_modules, update_bn_stats
from tqdm import tqdm

from .datasets import PhotoLoader, PhotoMapper, Record, on_device, register
from .effect import effect
from .host import Host
from .loader import Steps, seed_for
from .pass_size import choose_pass_size
from .predictor import InterventionalOutputLayers
from .speed import room_to_compile, speed_up, uncompiled
from .weights import SafeCheckpointer


class SaveAndStop(HookBase):
    def __init__(self, stop_requested: Callable[[], bool]) -> None:
        self.stop_requested = stop_requested

    def after_step(self) -> None:
        if any(comm.all_gather(self.stop_requested())):
            step = self.trainer.iter
            self.trainer.checkpointer.save(f"model_{step:07d}", iteration=step)
            comm.synchronize()
            raise _Halt


class _Halt(BaseException):
    """Not an Exception, which detectron2 would log as a crash."""


class ProgressBar(HookBase):
    def before_train(self) -> None:
        self.bar = tqdm(
            desc=f"detector, {Path(self.trainer.cfg.OUTPUT_DIR).name}",
            initial=self.trainer.start_iter,
            total=self.trainer.max_iter,
            unit="step",
        )

    def after_step(self) -> None:
        loss = self.trainer.storage.histories().get("total_loss")
        if loss is not None:
            self.bar.set_postfix(loss=f"{loss.median(20):.3f}", refresh=False)
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()


class Trainer(DefaultTrainer):
    """Trains a model that already holds its initial weights."""

    def __init__(self, cfg: CfgNode, model: GeneralizedRCNN, host: Host) -> None:
        self.detector, self.host = model, host
        speed_up(model, cfg)
        super().__init__(cfg)
        self.scaler = torch.GradScaler(model.device.type, enabled=cfg.SOLVER.AMP.ENABLED)
        self.batches = iter(self.steps)

    @functools.cached_property
    def pass_size(self) -> int:
        """Chosen at the first step, when a resumed model has its weights."""
        return choose_pass_size(self.cfg, self.detector, self.steps.size)

    def run_step(self) -> None:
        """As detectron2's, but seeded by the step, and in passes of `pass_size` photos."""
        inner, size, start = self._trainer, self.pass_size, time.perf_counter()
        inner.iter, batch = self.iter, next(self.batches)
        waited = time.perf_counter() - start
        batch = [on_device(record, self.detector.device) for record in batch]
        torch.manual_seed(seed_for(self.steps.seed, comm.get_rank(), self.iter))
        self.optimizer.zero_grad()
        totals: dict[str, Any] = {}
        for first in range(0, len(batch), size):
            part, waits = batch[first : first + size], first + size < len(batch)
            alone = getattr(self.model, "no_sync", None) if waits else None
            with (alone or contextlib.nullcontext)(), room_to_compile():
                with torch.autocast(self.detector.device.type, enabled=self.scaler.is_enabled()):
                    losses = {k: v * (len(part) / len(batch)) for k, v in self.model(part).items()}
                self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            totals = {name: totals.get(name, 0) + loss.detach() for name, loss in losses.items()}
        inner._write_metrics(totals, waited)
        self.scaler.unscale_(self.optimizer)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def train_until_stopped(self) -> None:
        with self.host.defer_stop() as stop_requested, contextlib.suppress(_Halt):
            self.register_hooks([SaveAndStop(stop_requested)])
            self.train()
            return
        # Only another process got the signal.
        raise KeyboardInterrupt

    def build_model(self, cfg: CfgNode) -> GeneralizedRCNN:
        return self.detector

    def build_train_loader(self, cfg: CfgNode) -> Iterable[list[Record]]:
        self.steps = Steps(cfg, PhotoMapper(cfg, self.host.load_photo, is_train=True))
        return self.steps

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: GeneralizedRCNN) -> torch.optim.Optimizer:
        optimizer: torch.optim.Optimizer
        if cfg.IOD.OPTIMIZER == "SGD":
            optimizer = super().build_optimizer(cfg, model)
        else:
            solver = cfg.SOLVER
            biases = {"base_lr": solver.BASE_LR, "bias_lr_factor": solver.BIAS_LR_FACTOR}
            groups = get_default_optimizer_params(
                model,
                weight_decay_norm=solver.WEIGHT_DECAY_NORM,
                weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
                **biases if solver.BIAS_LR_FACTOR != 1 else {},
            )
            optimizer = maybe_add_gradient_clipping(cfg, torch.optim.AdamW)(
                groups, lr=solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True
            )
        return optimizer

    def build_hooks(self) -> list[HookBase]:
        cfg = self.cfg
        self.checkpointer = SafeCheckpointer(
            self.host, self.model, cfg.OUTPUT_DIR, trainer=weakref.proxy(self)
        )
        chosen = [hooks.LRScheduler()]
        if cfg.TEST.EVAL_PERIOD:
            chosen.append(hooks.EvalHook(cfg.TEST.EVAL_PERIOD, self._evaluate))
        if comm.is_main_process():
            period = cfg.SOLVER.CHECKPOINT_PERIOD
            chosen += [
                hooks.PeriodicCheckpointer(self.checkpointer, period),
                hooks.PeriodicWriter(self.build_writers()),
                ProgressBar(),
            ]
        return chosen

    def settle_batch_norm(self) -> None:
        """TEST.PRECISE_BN: measure the norms' statistics anew, always on the same batches."""
        wanted = self.cfg.TEST.PRECISE_BN
        if wanted.ENABLED and get_bn_modules(self.detector.train()):
            steps = copy.copy(self.steps)
            steps.first = 0
            with EventStorage(), uncompiled():
                update_bn_stats(self.detector, steps, wanted.NUM_ITER)

    def _evaluate(self) -> dict[str, float]:
        self.settle_batch_norm()
        scores = coco_ap(self.cfg, self.detector, self.host.load_photo)
        return {f"bbox/{name}": value for name, value in scores.items() if value is not None}

    def state_dict(self) -> dict[str, Any]:
        inner = {"optimizer": self.optimizer.state_dict(), "grad_scaler": self.scaler.state_dict()}
        return {"iteration": self.iter, "_trainer": inner}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The rate and the optimiser's other settings are the config's, which may have changed."""
        self.iter, saved = state_dict["iteration"], state_dict["_trainer"]
        groups = self.optimizer.state_dict()["param_groups"]
        self.optimizer.load_state_dict({**saved["optimizer"], "param_groups": groups})
        for weight, state in self.optimizer.state.items():
            for name, value in state.items():
                # A fused optimiser needs its moments in the layout of their weights.
                if isinstance(value, torch.Tensor) and value.ndim == 4:
                    state[name] = torch.empty_like(weight).copy_(value)
        if saved.get("grad_scaler"):
            self.scaler.load_state_dict(saved["grad_scaler"])
        self.steps.first = self.iter + 1
        self.scheduler.last_epoch = min(self.iter + 1, self.max_iter - 1)
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate


def coco_ap(
    cfg: CfgNode, model: GeneralizedRCNN, load_photo: PhotoLoader
) -> dict[str, float | None]:
    """COCO box AP, times 100, on the first of DATASETS.TEST. None where it is undefined.

    With Eq. 3, also Z's `effect` on the proposals there, as "Z/share" and so on.
    """
    if not cfg.DATASETS.TEST:
        return {}
    name = cfg.DATASETS.TEST[0]
    # pycocotools prints its table, and standard output is reserved for results.
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        metadata = MetadataCatalog.get(name)
        if not hasattr(metadata, "json_file"):
            # The evaluator would tie the dataset's name to a file in the scratch folder.
            register("iod_scoring", DatasetCatalog.get(name), metadata.thing_classes)
            name = "iod_scoring"
        evaluator = COCOEvaluator(name, tasks=("bbox",), output_dir=scratch)
        mapper = PhotoMapper(cfg, load_photo, is_train=False)
        loader = build_detection_test_loader(cfg, name, mapper=mapper)
        batches = tqdm(loader, "detector, AP", unit="photo", disable=not comm.is_main_process())
        with _effect_of_z(model) as of_z, uncompiled():
            scores = inference_on_dataset(model, batches, evaluator).get("bbox", {})
    scores |= of_z
    return {key: None if math.isnan(value) else float(value) for key, value in scores.items()}


@contextlib.contextmanager
def _effect_of_z(model: GeneralizedRCNN) -> Iterator[dict[str, float]]:
    """Filled on leaving, from all processes' passes meanwhile."""
    predictor, found, sums = model.roi_heads.box_predictor, dict[str, float](), []
    if not isinstance(predictor, InterventionalOutputLayers):
        yield found
        return
    with predictor.register_forward_hook(lambda *call: sums.append(predictor.effect_sums(call[2]))):
        yield found
    total = sum(comm.all_gather(sum(each.double().cpu() for each in sums)))
    found |= {f"Z/{name}": value for name, value in effect(total, predictor.num_classes).items()}

"""The paths and names of earlier releases. Each is imported only when a program asks for it."""

import importlib
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# From an old module, or "module:name", to where it is now.
MOVED = {
    "captioner.confounders": "captioner.training.dictionaries",
    "captioner.console": "captioner.runtime.console",
    "captioner.decoding": "captioner.generation.decoding",
    "captioner.distributed": "captioner.runtime.processes",
    "captioner.explaining": "captioner.generation.traces",
    "captioner.files": "captioner.storage.writing",
    "captioner.files:cache_folder": "captioner.storage.cache:cache_folder",
    "captioner.grounding.reward": "captioner.training.reward",
    "captioner.inference": "captioner.generation.inference",
    "captioner.inference:Member": "captioner.generation.inference:StoreCaptioner",
    "captioner.inference:choose_device": "captioner.runtime.devices:choose_device",
    "captioner.interrupts": "captioner.runtime.signals",
    "captioner.limits": "captioner.storage.limits",
    "captioner.locks": "captioner.runtime.locks",
    "captioner.memory": "captioner.runtime.memory",
    "captioner.modeling.products": "captioner.modeling.linear",
    "captioner.objectives": "captioner.training.objectives",
    "captioner.optimization": "captioner.training.optimizer",
    "captioner.progress": "captioner.training.progress",
    "captioner.reading": "captioner.storage.reading",
    "captioner.reward": "captioner.training.reward",
    "captioner.search": "captioner.generation.search",
    "captioner.start": "captioner.training.start",
    "captioner.stepping": "captioner.training.step",
    "captioner.tensor_files": "captioner.storage.tensor_files",
    "captioner.trainer": "captioner.training.trainer",
    "ciic.audit.conduct": "ciic.audit.run_audit",
    "ciic.commands.decoding": "ciic.commands.decoding_options",
    "ciic.commands.scorer": "ciic.commands.metric_options",
    "ciic.demo": "ciic.scenes.demo",
    "ciic.detection": "ciic.views.detector",
    "ciic.detector_source": "ciic.views.detector_source",
    "ciic.edges": "ciic.views.edges",
    "ciic.extraction": "ciic.views.extraction",
    "ciic.networks": "ciic.views.photo_captioner",
    "ciic.networks:Networks": "ciic.views.photo_captioner:PhotoCaptioner",
    "ciic.pages": "ciic.report.rendering",
    "ciic.photos": "ciic.views.photos",
    "ciic.prediction": "ciic.runs.loading",
    "ciic.prediction:load_member": "ciic.runs.loading:load_store_captioner",
    "ciic.prediction:choose_split": "ciic.runs.splits:choose_split",
    "ciic.prediction:images_to_caption": "ciic.runs.splits:images_to_caption",
    "ciic.presets": "ciic.runs.presets",
    "ciic.primary": "ciic.views.primary",
    "ciic.primary:EDGES": "ciic.runs.presets:EDGES",
    "ciic.run": "ciic.runs.folder",
    "ciic.run_data": "ciic.runs.dataset_paths",
    "ciic.run_data:RunData": "ciic.runs.dataset_paths:DatasetPaths",
    "ciic.scorer": "ciic.evaluation.score_files",
    "ciic.scoring": "ciic.evaluation.score_run",
    "ciic.scoring:write_scores": "ciic.pipeline:write_scores",
    "ciic.study.conduct": "ciic.study.run_study",
    "ciic.study.conduct:conduct": "ciic.study.run_study:run_study",
    "ciic.study.design:Run": "ciic.study.design:Trial",
    "ciic.study.running": "ciic.study.trials",
    "ciic.study.stages": "ciic.study.shared_stages",
    "ciic.submission": "ciic.evaluation.submission",
}


def add_old_names(path: str) -> None:
    """Give the module at `path` the names that it has lost.

    Importing an old path calls this. A module that kept its path calls it on its last line.
    """
    for old, new in MOVED.items():
        if old.startswith(f"{path}:"):
            setattr(sys.modules[path], old.partition(":")[2], pkgutil.resolve_name(new))


class OldPaths:
    """An import hook. An old path gives the new module itself, so patches reach both names."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        old = placeholder.__name__
        sys.modules[old] = importlib.import_module(MOVED[old])
        add_old_names(old)

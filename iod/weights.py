"""Reading and writing detector weights, without running code from a file."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .errors import DetectorInputError
from .host import Host

TIMM_PREFIX = "timm/"


def read_checkpoint(path: str | Path, *, allow_pickle: bool = False) -> dict[str, Any]:
    """A `.pth`, `.safetensors` or (on request) `.pkl` file, with its tensors under "model"."""
    path = Path(path)
    if not path.is_file():
        raise DetectorInputError(
            f"{path}: no such weight file. Give a file, or ImageNet weights as {TIMM_PREFIX}NAME."
        )
    if path.suffix == ".pkl" and not allow_pickle:
        raise DetectorInputError(
            f"{path}: a .pkl file can run code when read. Pass --allow-pickle if you trust it."
        )
    try:
        if path.suffix == ".pkl":
            loaded = pickle.loads(path.read_bytes(), encoding="latin1")
        elif path.suffix == ".safetensors":
            loaded = load_file(path)
        else:
            loaded = torch.load(path, map_location="cpu", weights_only=not allow_pickle)
            _require_checksums(path)
    except DetectorInputError:
        raise
    except (
        EOFError,
        zipfile.BadZipFile,
        LookupError,
        OSError,
        RuntimeError,
        SafetensorError,
        ValueError,
        pickle.UnpicklingError,
    ) as error:
        raise DetectorInputError(
            f"{path}: cut off, not a weight file, or holding more than tensors "
            f"({type(error).__name__}). Copy it again; if it is whole and you trust it, "
            "pass --allow-pickle."
        ) from error
    if not isinstance(loaded, dict) or not isinstance(loaded.get("model", loaded), dict):
        raise DetectorInputError(f"{path}: holds no named weights. Save the model's state_dict.")
    return loaded if "model" in loaded else {"model": loaded}


def _require_checksums(path: Path) -> None:
    """torch writes one for each tensor, unless told not to, but never reads it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if (name := archive.testzip()) and archive.getinfo(name).CRC:
                raise DetectorInputError(
                    f"{path}: damaged, as it does not match its checksums. Copy it again."
                )


def load_state(model: nn.Module, state: dict[str, Any], source: str | Path) -> None:
    """Load `state`, refusing it unless it fills every weight of `model`."""
    wanted = {k: v for k, v in model.state_dict().items() if "num_batches_tracked" not in k}
    state = {name.removeprefix("module."): value for name, value in state.items()}
    faults = [f"{name} is missing" for name in wanted if name not in state]
    faults += [
        f"{name} is {tuple(state[name].shape)}, not {tuple(value.shape)}"
        for name, value in wanted.items()
        if name in state and tuple(state[name].shape) != value.shape
    ]
    if faults:
        raise DetectorInputError(
            f"{source}: {len(faults)} weights do not fit the configured detector "
            f"({'; '.join(faults[:3])}). Use the config that they were trained with."
        )
    model.load_state_dict({name: torch.as_tensor(state[name]) for name in wanted}, strict=False)


def in_plain_layout(tree: Any) -> Any:
    """Its tensors on the CPU and channels first, however training has laid them out."""
    return tree_map_only(
        Tensor, lambda each: each.to("cpu", memory_format=torch.contiguous_format, copy=True), tree
    )


def resnet_to_detectron2(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename a timm or torchvision ResNet's weights to those of detectron2's `ResNet`."""
    renamed = {}
    for name, value in state.items():
        if name.startswith("fc."):
            continue
        if not name.startswith("layer"):
            name = "stem." + name
        name = re.sub(r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}", name)
        name = re.sub(r"\bbn(\d)", r"conv\1.norm", name)
        name = name.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
        renamed[name] = value
    return renamed


def is_file_name(weights: str) -> bool:
    """Whether MODEL.WEIGHTS names a file, and not a download or nothing."""
    return bool(weights) and (not weights.startswith(TIMM_PREFIX) or Path(weights).exists())


def load_initial_weights(
    model: GeneralizedRCNN, cfg: CfgNode, *, allow_pickle: bool = False
) -> None:
    """Apply `MODEL.WEIGHTS`: an ImageNet ResNet by name or file, or a whole detector's file."""
    source = cfg.MODEL.WEIGHTS
    if not source:
        return
    if is_file_name(source):
        state = read_checkpoint(source, allow_pickle=allow_pickle)["model"]
    else:
        state = _download_resnet(source)
    if "layer1.0.conv1.weight" not in state:
        load_state(model, state, source)
        return
    # These would load without complaint, and give wrong features.
    if cfg.MODEL.RESNETS.STRIDE_IN_1X1 or cfg.INPUT.FORMAT != "RGB" or min(cfg.MODEL.PIXEL_STD) < 2:
        raise DetectorInputError(
            f"{source} needs MODEL.RESNETS.STRIDE_IN_1X1 False, INPUT.FORMAT RGB and ImageNet's "
            "MODEL.PIXEL_STD, as in configs/iod_base.yaml."
        )
    resnet = getattr(model.backbone, "bottom_up", model.backbone)
    load_state(resnet, resnet_to_detectron2(state), source)


def _download_resnet(source: str) -> dict[str, Tensor]:
    import timm

    try:
        return dict(
            timm.create_model(source.removeprefix(TIMM_PREFIX), pretrained=True).state_dict()
        )
    except Exception as error:  # The hub's client raises types that change between versions.
        raise DetectorInputError(
            f"Cannot load {source} from huggingface.co ({str(error).splitlines()[0]}). Set "
            "MODEL.WEIGHTS to a local copy, or to '' to train from scratch."
        ) from error


class SafeCheckpointer(DetectionCheckpointer):
    """detectron2's checkpointer, but it writes atomically, reads only tensors, and keeps two."""

    def __init__(self, host: Host, model: nn.Module, folder: str, **parts: Any) -> None:
        super().__init__(model, folder, **parts)
        self.host = host

    def save(self, name: str, **kwargs: Any) -> None:
        if not self.save_to_disk:
            return
        state = {key: part.state_dict() for key, part in self.checkpointables.items()}
        weights = self.model.state_dict()
        # In place, since detectron2 reads the layers' versions from this very dictionary.
        weights.update(in_plain_layout(dict(weights)))
        payload = {"model": weights, **in_plain_layout(state), **kwargs}
        self.host.save(payload, Path(self.save_dir, f"{name}.pth"))
        self.tag_last_checkpoint(f"{name}.pth")
        # By what is there, since detectron2's `max_to_keep` forgets it at a restart.
        for old in sorted(Path(self.save_dir).glob("model_[0-9]*.pth"))[:-2]:
            if old.stem != name:
                old.unlink()

    def tag_last_checkpoint(self, last_filename_basename: str) -> None:
        self.host.write(last_filename_basename, Path(self.save_dir, "last_checkpoint"))

    def _load_file(self, filename: str) -> dict[str, Any]:
        return read_checkpoint(filename)

"""How many of a step's photos go through the detector in one pass."""

import logging
import math

import torch
from detectron2.config import CfgNode
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Boxes, Instances
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from .config import BY_MEMORY
from .datasets import Record
from .speed import uncompiled

logger = logging.getLogger(__name__)

# Larger passes gain nothing there.
_ON_A_CPU = 2
# The rest is for the optimiser's state, photos with many boxes, and gaps between the tensors.
_SHARE_OF_FREE_MEMORY = 0.8


def choose_pass_size(cfg: CfgNode, model: GeneralizedRCNN, photos: int) -> int:
    """For this process's `photos` of each step. All processes must call this together."""
    if cfg.IOD.PASS_SIZE != BY_MEMORY:
        return int(cfg.IOD.PASS_SIZE or photos)
    if model.device.type != "cuda":
        return _ON_A_CPU
    needed = _bytes_of_one_photo(cfg, model)
    torch.cuda.empty_cache()
    free, _ = torch.cuda.mem_get_info(model.device)
    fitting = max(1, min(comm.all_gather(int(_SHARE_OF_FREE_MEMORY * free / needed))))
    # Passes of equal size: 8 and 8, not 11 and 5.
    size: int = math.ceil(photos / math.ceil(photos / fitting))
    logger.info("%.1f GB are free, so a pass takes %d of %d photos.", free / 1e9, size, photos)
    return size


def _bytes_of_one_photo(cfg: CfgNode, model: GeneralizedRCNN) -> int:
    """Measured on the largest that training can meet, in a pass that leaves no trace."""
    device, buffers = model.device, [each.clone() for each in model.buffers()]
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    with EventStorage(), uncompiled():
        with torch.autocast(device.type, enabled=cfg.SOLVER.AMP.ENABLED):
            loss = torch.stack(list(model([_largest_photo(cfg)]).values())).sum()
        trained = [each for each in model.parameters() if each.requires_grad]
        torch.autograd.grad(loss, trained, allow_unused=True)
    # A batch norm has taken the photo into its statistics.
    for buffer, earlier in zip(model.buffers(), buffers, strict=True):
        buffer.copy_(earlier)
    return max(1, torch.cuda.max_memory_allocated(device) - before)


def _largest_photo(cfg: CfgNode) -> Record:
    height = width = cfg.INPUT.MAX_SIZE_TRAIN
    if cfg.DATALOADER.ASPECT_RATIO_GROUPING:
        # Otherwise a pass can hold a wide and a tall photo, and is padded to a square.
        height = min(width, max(cfg.INPUT.MIN_SIZE_TRAIN) or width)
    box = Boxes(torch.tensor([[0, 0, width / 2, height / 2]]))
    truth = Instances((height, width), gt_boxes=box, gt_classes=torch.tensor([0]))
    return {"image": torch.full((3, height, width), 128, dtype=torch.uint8), "instances": truth}

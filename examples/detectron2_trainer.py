"""The IOD in a detectron2 project of your own: fine-tune a trained Faster R-CNN with Eq. 3.

python examples/detectron2_trainer.py CONFIG.yaml instances.json photos MODEL.WEIGHTS plain.pth
"""

import sys

from detectron2.config import get_cfg
from detectron2.data.datasets import register_coco_instances
from detectron2.engine import DefaultTrainer, default_setup

import iod


def main(config: str, instances: str, photos: str, *settings: str) -> None:
    register_coco_instances("mine", {}, instances, photos)
    cfg = get_cfg()
    iod.add_iod_config(cfg)
    cfg.merge_from_file(config)
    cfg.merge_from_list(list(settings))
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = ("mine",), ()
    cfg.MODEL.ROI_HEADS.NAME = "InterventionalROIHeads"
    default_setup(cfg, None)

    trainer = DefaultTrainer(cfg)
    trainer.register_hooks([iod.DictionaryHook.from_config(cfg)])
    trainer.resume_or_load()
    trainer.train()


if __name__ == "__main__":
    main(*sys.argv[1:])

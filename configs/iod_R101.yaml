# The paper's detector. It gives no schedule, so this is detectron2's "3x" for COCO.
_BASE_: iod_base.yaml
MODEL:
  WEIGHTS: timm/resnet101.tv_in1k
  RESNETS:
    DEPTH: 101
INPUT:
  MIN_SIZE_TRAIN: (640, 672, 704, 736, 768, 800)
IOD:
  # As many photos in a pass as the card has room for, so that any card takes the same step.
  PASS_SIZE: -1
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.02
  STEPS: (210000, 250000)
  MAX_ITER: 270000
  AMP:
    ENABLED: True

# The ResNeXt-101 backbone that the paper mentions for Table 2. It gives no widths, so this is
# detectron2's usual 32x8d.
_BASE_: iod_R101.yaml
MODEL:
  WEIGHTS: timm/resnext101_32x8d.tv_in1k
  RESNETS:
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 8

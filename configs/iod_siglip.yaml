# For thousands of photos on a CPU: a simple feature pyramid on a frozen SigLIP, whose outputs are
# cached. IOD.ENCODER.NAME takes any other encoder.
_BASE_: iod_base.yaml
MODEL:
  META_ARCHITECTURE: IODRCNN
  # The encoder scales pixels in its own way.
  PIXEL_MEAN: [0.0, 0.0, 0.0]
  PIXEL_STD: [1.0, 1.0, 1.0]
  BACKBONE:
    NAME: build_encoder_pyramid
  FPN:
    OUT_CHANNELS: 128
  ANCHOR_GENERATOR:
    SIZES: [[20, 34], [54, 84], [125, 190]]
  RPN:
    IN_FEATURES: [p3, p4, p5]
    BATCH_SIZE_PER_IMAGE: 128
    IOU_THRESHOLDS: [0.3, 0.45]
    BBOX_REG_LOSS_TYPE: giou
    BBOX_REG_LOSS_WEIGHT: 4.0
    PRE_NMS_TOPK_TRAIN: 100
    PRE_NMS_TOPK_TEST: 100
    POST_NMS_TOPK_TRAIN: 100
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    IN_FEATURES: [regions]
    BATCH_SIZE_PER_IMAGE: 48
    POSITIVE_FRACTION: 0.5
    SCORE_THRESH_TEST: 0.005
  ROI_BOX_HEAD:
    NAME: TwoPathBoxHead
    FC_DIM: 256
    POOLER_RESOLUTION: 5
    POOLER_SAMPLING_RATIO: 1
    CLS_AGNOSTIC_BBOX_REG: True
INPUT:
  # The model resizes a photo to the encoder's square, so detectron2's predictor need not.
  MIN_SIZE_TEST: 0
  # A flipped photo would be encoded and cached too.
  RANDOM_FLIP: none
DATALOADER:
  # Photos with rare classes are drawn more often.
  SAMPLER_TRAIN: RepeatFactorTrainingSampler
  REPEAT_THRESHOLD: 0.05
IOD:
  ENCODER:
    NAME: google/siglip-base-patch16-224
    DROPOUT: 0.1
  # A patch has 16 pixels a side.
  LEAST_BOX: 12
  OBJECTNESS: 2.0
  OPTIMIZER: AdamW
  FINE_TUNE:
    LENGTH: 0.1
  REGIONS:
    COUNT: 36
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.0007
  WEIGHT_DECAY: 0.1
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 80
  # By the number of photos.
  MAX_ITER: -1
  CHECKPOINT_PERIOD: 300

# The paper's detector on detectron2's "1x" schedule, in a third of the time.
_BASE_: iod_R101.yaml
SOLVER:
  STEPS: (60000, 80000)
  MAX_ITER: 90000

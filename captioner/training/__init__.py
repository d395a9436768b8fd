"""XE and SCST training: the loop, its start, one step, the losses and the reward."""

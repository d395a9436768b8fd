"""The process and its machine: devices, workers, signals, memory and the console."""

"""The process and its machine: devices, workers, signals, locks, memory and the console."""

"""The formats of boxes. `instances.read_instances` tells them apart."""

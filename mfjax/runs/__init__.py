"""The driver: the only layer that touches the host or the disk."""

"""Solvers: each is a config, a declared state, `init` and `step`."""

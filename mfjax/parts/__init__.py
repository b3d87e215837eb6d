"""What solvers are composed of. None of these is a solver."""

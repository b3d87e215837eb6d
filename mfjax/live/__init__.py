"""Safe learning on a system that the user operates."""

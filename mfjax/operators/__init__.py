"""Pushing a distribution forward and pulling a value back, in the forms that run fastest."""

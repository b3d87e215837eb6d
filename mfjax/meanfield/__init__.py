"""Mean-field operators: push a distribution forward, pull a value back, sample agents."""

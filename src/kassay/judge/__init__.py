"""Make inputs, compare outputs, decide."""

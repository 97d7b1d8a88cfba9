"""`kassay exec` and `pytest --kassay`."""

"""`kassay report` and `kassay compare`, which read saved results."""

"""`kassay bisect`."""

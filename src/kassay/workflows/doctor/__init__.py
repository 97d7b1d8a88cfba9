"""`kassay doctor`."""

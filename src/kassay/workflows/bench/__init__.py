"""`kassay bench`."""

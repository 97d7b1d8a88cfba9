"""`kassay case`."""

"""`kassay equiv`."""

"""`kassay plan`."""

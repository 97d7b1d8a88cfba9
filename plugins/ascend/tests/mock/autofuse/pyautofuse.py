"""Only its path is asked for."""

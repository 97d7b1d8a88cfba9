"""Tell rounding from a different formula, and name the line at fault."""

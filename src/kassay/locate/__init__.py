"""Tell rounding from a different formula."""

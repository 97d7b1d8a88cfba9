"""Number formats, and FpSan's mathematics."""

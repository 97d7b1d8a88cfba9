"""Measure time, and count bytes and operations."""

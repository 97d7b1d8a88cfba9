"""Triton on the CPU."""

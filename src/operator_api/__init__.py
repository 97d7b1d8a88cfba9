"""The names that operator files import."""

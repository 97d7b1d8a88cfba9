"""A result as terminal text or JSON."""

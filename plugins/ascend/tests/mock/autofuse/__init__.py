"""A stand-in for Autofuse, whose compiler is gcc."""

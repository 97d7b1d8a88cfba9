"""A small interface to each kind of device."""

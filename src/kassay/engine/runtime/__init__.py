"""Running machine code on a grid, and watching its memory."""

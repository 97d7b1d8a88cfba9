"""Host code made to see a GPU."""

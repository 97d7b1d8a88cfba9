"""Workers, the server that forks them, and ranks."""

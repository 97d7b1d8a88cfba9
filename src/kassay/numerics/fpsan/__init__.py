"""FpSan's mathematics: each float stands for an integer, its payload, and float ops become exact ops on those."""

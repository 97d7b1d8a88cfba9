"""Ascend NPUs for kassay. All of it has been tested against mocks only, and has never run on a chip."""

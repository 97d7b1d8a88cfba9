"""The operator model, and a loader for each format."""

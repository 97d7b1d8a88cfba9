"""PyTorch code run in another arithmetic."""

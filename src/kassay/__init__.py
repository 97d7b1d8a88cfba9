"""Is this accelerator kernel right? A verdict with or without the accelerator."""

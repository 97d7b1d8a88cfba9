"""PyPTO kernels: run on an NPU or on pypto's own interpreter, and instrumented for `kassay bisect`."""

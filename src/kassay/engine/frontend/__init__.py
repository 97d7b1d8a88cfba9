"""From a Triton launch to the engine's IR. No other code touches Triton's internals."""

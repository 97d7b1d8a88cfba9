"""Other harnesses' problems and their answers: KernelBench, flashinfer-bench and SOL-ExecBench."""

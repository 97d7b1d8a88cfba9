"""The one lowering from a kernel to LLVM IR."""

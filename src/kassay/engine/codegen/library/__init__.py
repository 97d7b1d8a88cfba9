"""What kernels call but do not define: mathematical functions, CUDA's libdevice and inline PTX."""

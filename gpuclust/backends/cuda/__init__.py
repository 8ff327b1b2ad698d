"""The CUDA backend: the raw kernels of `kernels/`, with CuPy only for memory and launches."""

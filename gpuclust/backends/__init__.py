"""The primitives of `protocol.Backend`, on the CPU (NumPy, numba) and on CUDA (CuPy)."""

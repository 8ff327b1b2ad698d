"""The CPU backend: BLAS tiles on a pool of threads, with compiled epilogues."""

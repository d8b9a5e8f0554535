"""The compiled search for CPUs, on Numba."""

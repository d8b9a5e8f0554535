"""The search for CUDA, on Triton."""

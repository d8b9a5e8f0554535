"""Training: chunks, a search, per-neuron sums, smoothing over the grid, and a new codebook."""

"""From users' input to checked chunks of tensors, and from results back to their kind of input."""

"""The best and second-best neuron of each row: one contract, a file for each way to meet it."""

"""Clusters of the data, found through the neurons that hold it."""

"""Fitting one map on several processes, each of which holds a shard of the rows."""

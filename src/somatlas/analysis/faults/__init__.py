"""Fault detection: operating modes, their spreads and limits, and failed instruments."""

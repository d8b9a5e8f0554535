"""A soft sensor: a global model, and local ones on the past rows that the map retrieves."""

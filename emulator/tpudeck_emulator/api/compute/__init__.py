"""The Compute Engine API, v1."""

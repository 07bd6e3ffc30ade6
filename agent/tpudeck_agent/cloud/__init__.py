"""Reach Google from a host: its APIs, the run's bucket and the metadata server."""

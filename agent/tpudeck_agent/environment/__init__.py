"""Programs that are sent to a host and run by its own Python: 3.10, and the standard library."""

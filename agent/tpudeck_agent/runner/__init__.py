"""The process that runs one job, and owns its output and exit status."""

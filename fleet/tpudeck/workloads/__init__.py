"""Runs that a cluster schedules and restarts: their progress, logs and failures."""

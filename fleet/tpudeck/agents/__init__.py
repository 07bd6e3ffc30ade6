"""Work with the agents of a run: send it to them, and read their status, logs and events."""

"""The agent's own process, its socket and its children."""

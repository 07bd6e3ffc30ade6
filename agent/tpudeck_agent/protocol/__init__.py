"""Messages and files that the agent shares with the library and with its own processes."""

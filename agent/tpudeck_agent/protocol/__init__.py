"""The messages, files and socket that the agent shares with the library and its own processes."""

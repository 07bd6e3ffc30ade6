"""The operations of `Fleet` and of its parts. Each puts the lower layers' steps in order."""

"""Find a run, read its log and history, and wait for it, restart it or stop it."""

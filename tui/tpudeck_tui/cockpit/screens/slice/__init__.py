"""The screen of one slice."""

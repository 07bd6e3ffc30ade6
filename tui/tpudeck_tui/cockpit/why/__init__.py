"""The screen of why a run failed."""

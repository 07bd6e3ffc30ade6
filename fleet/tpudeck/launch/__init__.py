"""Start a run on a slice: check, prepare, commit."""

"""Compare a run with the cloud, and recreate or delete its slice when that is called for."""

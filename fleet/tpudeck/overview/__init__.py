"""Join slices, runs and spend into snapshots of the whole fleet."""

"""Which slices exist, as the cloud lists them or as they were last seen."""

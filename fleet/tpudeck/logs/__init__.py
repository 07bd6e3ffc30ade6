"""Store the workers' journals on this machine, and read them merged, folded or as metrics."""

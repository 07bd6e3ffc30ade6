"""Keep a run's workers in step: the leader's decisions, and each worker's."""

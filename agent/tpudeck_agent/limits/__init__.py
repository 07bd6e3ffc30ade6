"""Budget, teardown and the idle rule, as the hosts carry them out by themselves."""

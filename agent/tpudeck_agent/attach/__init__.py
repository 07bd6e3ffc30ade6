"""Follow the output of training that tpudeck did not start."""

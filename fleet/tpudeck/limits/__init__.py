"""What keeps a run from costing more than was meant: budgets, teardown and regions."""

"""Install the trainer's packages on a host. `programs` says how the library calls this code."""

"""A folder that goes first on the command's PYTHONPATH, for its `sitecustomize`."""

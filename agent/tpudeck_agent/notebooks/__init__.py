"""Start and stop JupyterLab and TensorBoard on a host, through `environment.programs`."""

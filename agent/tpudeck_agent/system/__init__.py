"""Read and change the host: files, processes, chips, systemd and the metadata server."""

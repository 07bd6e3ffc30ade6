"""Read and change the host: files, processes, chips and systemd."""

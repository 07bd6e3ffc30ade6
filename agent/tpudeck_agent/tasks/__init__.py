"""Work that runs in processes of its own, each under a verb of `agent.pyz`."""

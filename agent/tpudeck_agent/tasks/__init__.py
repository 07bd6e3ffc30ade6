"""Short jobs that run as processes of their own, each under a verb of `agent.pyz`."""

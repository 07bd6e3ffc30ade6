"""Reaching workers: SSH, the agent's client, and delivery of the agent and of code."""

import warnings

warnings.filterwarnings("ignore", "DSA is deprecated", module="asyncssh")  # we use no DSA

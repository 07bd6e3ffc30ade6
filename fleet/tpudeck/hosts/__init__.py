"""Reach workers over SSH: run commands, copy files, and install and talk to the agent."""

import warnings

warnings.filterwarnings("ignore", "DSA is deprecated", module="asyncssh")  # we use no DSA

"""Compute Engine: GPU VMs, and TPUs as one instance or as a managed group."""

"""Compute Engine: instances, their disks, and the managed groups that form slices."""

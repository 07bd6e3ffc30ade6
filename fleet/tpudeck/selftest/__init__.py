"""Try the whole path on a real project, with the smallest spot slice, and leave nothing there."""

"""The process that serves runs from outside their slices, and its deployment on a VM."""

"""The methods of `Fleet`, a family to a file."""

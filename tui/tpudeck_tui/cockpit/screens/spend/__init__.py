"""The spend screen."""

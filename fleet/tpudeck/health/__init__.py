"""Read how hard a slice's chips are working."""

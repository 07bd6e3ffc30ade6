"""Pack a folder of code, and work out which packages it needs."""

"""Programs that are sent as source text. Each imports only the standard library."""

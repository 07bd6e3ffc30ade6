"""The full screens. Each has a Page whose NAME the table of actions knows."""

"""The screen of plain text."""

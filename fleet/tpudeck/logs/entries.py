"""The names that have moved to `model.log_entries`, until their importers have followed."""

from tpudeck.model.log_entries import END_OF_TIME, ERROR, LEVELS, Entry, LogFilter, as_lines

__all__ = ["END_OF_TIME", "ERROR", "LEVELS", "Entry", "LogFilter", "as_lines"]

"""What the cockpit and the commands both say, so that they say it alike."""

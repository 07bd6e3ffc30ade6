"""What users write: settings, run files, variables and requirements."""

"""What every other package stands on: errors, settings files, names and processes."""

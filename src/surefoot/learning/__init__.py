"""From experience to new weights, as functions that every loop shares."""

"""The commands around training: analysis, checking, exporting, tuning and the Zoo's entries."""

"""The parts of reading a log: its source, its columns, its words and its order of time."""

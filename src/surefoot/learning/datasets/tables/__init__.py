"""The parts of reading a log: its source, its columns, its cells and its order of time."""

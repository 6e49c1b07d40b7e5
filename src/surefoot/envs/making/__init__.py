"""The simulators that need preprocessing of ours: Atari and the browser."""

"""The numbers that decide the shapes of stored experience.

They are part of the stored format and are not for tuning: a new value needs a migration.
"""

WIDEST_PACKED = 128  # The longest vector that is stored among a row's words.
FAN_OUT = 16  # Children of each node in the tree of priorities.
FRAME_BLOCK_BYTES = 16 * 2**20
LONGEST_SEGMENT = 64  # Steps of each env that may wait to enter replay.
WIDEST_SPACING = 8


def start_spacing(sequence_length: int) -> int:
    """Replay keeps a recurrent policy's memory at one in this many of an env's steps."""
    return min(sequence_length // 2, WIDEST_SPACING)

import subprocess
import sys

SCRIPT = """
import sys
from surefoot.runs.logs.tensorboard import _checksum, _record

_record({"reward": 1.0}, step=1)
assert "tensorboardX.writer" not in sys.modules

from tensorboardX import SummaryWriter
from tensorboardX.record_writer import masked_crc32c

for data in (b"", b"123456789", bytes(range(256))):
    assert _checksum(data) == masked_crc32c(data).to_bytes(4, "little")
with SummaryWriter(sys.argv[1]) as writer:
    writer.add_scalar("reward", 1.0, 1)
"""


def test_only_a_part_of_tensorboardx_is_loaded_and_the_rest_still_works(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], check=True)

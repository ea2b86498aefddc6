"""A damaged file in the kernel cache is a miss."""

import os
import subprocess
import sys

MODULE = """
from toprecs.state.kernels.jit import kernel

@kernel
def double(number):
    return 2 * number

print(double(21), len(double.stats.cache_hits))
"""


def test_an_emptied_file_is_compiled_again_and_mended(tmp_path):
    def run():
        """The kernel's result, and whether it came from the cache."""
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", "import doubling"]
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).strip()

    (tmp_path / "doubling.py").write_text(MODULE)
    assert run() == "42 0"
    for kind in ("nbc", "nbi"):
        [file] = tmp_path.rglob(f"*.{kind}")
        file.write_bytes(b"")
        assert run() == "42 0"
    assert run() == "42 1"

"""Compiled kernels do not check their indices, so run them once with the checks on."""

import os
import subprocess
import sys
from pathlib import Path

EXACTNESS = "tests/topk/test_exactness.py"
TESTS = [
    *(f"{EXACTNESS}::test_any_history_gives_the_oracles_answers[{seed}]" for seed in range(8)),
    f"{EXACTNESS}::test_long_undated_profiles_with_a_few_recent_ratings[1]",
    f"{EXACTNESS}::test_a_bulk_build_sums_dense_and_sparse_items_and_replaces_what_it_held",
    "tests/topk/test_trend.py::test_stragglers_and_thin_items_come_and_go_as_the_oracle_has_it",
]


def test_no_kernel_reads_or_writes_outside_its_arrays():
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "--tb=short", *TESTS],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "1"},  # It compiles sooner.
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout

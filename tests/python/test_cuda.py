# SPDX-License-Identifier: MIT
"""Starts the tests of the CUDA calls, whose process must find the GPU test double."""

import sys

from fixture import BUILD, HERE, Case


class Cuda(Case):
    def test_the_calls_on_the_double(self):
        double = BUILD / "tests/gpu/double/.libs"
        if not (double / "libnccl.so.2").exists():
            self.skipTest("RDZV_TEST_BUILDDIR names no build that has the GPU test double")
        env = {"LD_LIBRARY_PATH": str(double), "GPU_DOUBLE_LEAKS": "ignore"}
        output = self.start(sys.executable, "-B", HERE / "on_double.py", **env).finish()
        self.assertRegex(output, r"^\.+\n-+\nRan \d+ tests in \S+\n\nOK\n$")

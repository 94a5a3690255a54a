# SPDX-License-Identifier: MIT
"""Starts what needs a process of its own: the tests on the GPU double, and the bundle's script."""

import sys

from fixture import BUILD, HERE, Case, need


class Cuda(Case):
    def test_the_calls_on_the_double(self):
        double = BUILD / "tests/gpu/double/.libs"
        if not (double / "libnccl.so.2").exists():
            self.skipTest("RDZV_TEST_BUILDDIR names no build that has the GPU test double")
        env = {"LD_LIBRARY_PATH": str(double), "GPU_DOUBLE_LEAKS": "ignore"}
        output = self.start(sys.executable, "-B", HERE / "on_double.py", **env).finish()
        self.assertRegex(output, r"^\.+\n-+\nRan \d+ tests in \S+\n\nOK\n$")

    def test_the_bundles_script_on_the_cpu(self):
        need("torch")
        launch = self.start("rdzv-run", "-n", "2", sys.executable, "-B", HERE / "tensors.py", "cpu")
        self.assertIn("2 ranks are right", launch.finish())

# SPDX-License-Identifier: MIT
"""Runs a folder of Python tests, and reports in TAP. Arguments go to unittest.

PyTorch's own stores listen on every interface and look up their peers' names. So the tests run in
a network namespace that has only loopback, wherever one can be made.
"""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import unittest


def confine():
    """Start again in a new namespace. Returns only if none can be made."""
    unshare = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    if shutil.which("unshare") and subprocess.run([*unshare, "true"], check=False).returncode == 0:
        os.environ["RDZV_TEST_CONFINED"] = "yes"
        os.execvp("unshare", [*unshare, sys.executable, *sys.argv])
    print("No network namespace can be made, so the tests use this machine's loopback.")


def bring_up_loopback():
    siocsifflags, iff_up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, siocsifflags, struct.pack("16sH22x", b"lo", iff_up))


class TapResult(unittest.TextTestResult):
    """Also prints the results as TAP, for Automake's driver."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.passed = []

    def addSuccess(self, test):
        super().addSuccess(test)
        self.passed.append(test)

    def stopTestRun(self):
        lines = [f"ok - {test.id()}" for test in self.passed]
        lines += [f"ok - {test.id()} # SKIP {reason}" for test, reason in self.skipped]
        lines += [f"not ok - {test.id()}" for test, _ in self.failures + self.errors]
        print(*lines, f"1..{len(lines)}", sep="\n")


def run_folder(folder):
    if os.environ.get("RDZV_TEST_CONFINED"):
        bring_up_loopback()
    else:
        confine()
    arguments = [sys.argv[0], "discover", "-s", str(folder), *sys.argv[1:]]
    runner = unittest.TextTestRunner(verbosity=2, resultclass=TapResult)
    result = unittest.main(module=None, argv=arguments, testRunner=runner, exit=False).result
    return 0 if result.testsRun > len(result.skipped) and result.wasSuccessful() else 1

# SPDX-License-Identifier: MIT
"""Checks an installed wheel. tests/system/wheel runs this in an environment made for it."""

import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from rdzv import _programs

SOURCE = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
PACKAGE = Path(_programs.__file__).resolve().parent
COMMANDS = ["rdzv-perf", "rdzv-relay", "rdzv-run", "rdzvd", "store-cli"]
GLIBC = re.compile(r"lib(c|dl|m|pthread|rt)\.so\.\d")

# The environment is not activated. Under the C locale, Python sets LC_CTYPE for itself.
ENVIRONMENT = {"PATH": "/usr/bin:/bin"}

# Only a hang reaches it.
HANG_SECONDS = 120


def run(*argv, status=0, env=None):
    result = subprocess.run(
        argv,
        env=ENVIRONMENT | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=HANG_SECONDS,
        check=False,
    )
    if result.returncode != status:
        raise AssertionError(f"{argv} has the status {result.returncode}:\n{result.stdout}")
    return result.stdout


def install_again(*options):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-compile"]
    run(*pip, *options, os.environ["RDZV_TEST_WHEEL"])


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)


class Contents(Case):
    def binaries(self):
        return [PACKAGE / "_native.abi3.so", *PACKAGE.glob("bin/*"), *PACKAGE.glob("lib/*")]

    def test_only_glibc_comes_from_outside(self):
        for file in self.binaries():
            for name, path in re.findall(r"^\t(\S+) => (.*)", run("ldd", file), re.MULTILINE):
                if not GLIBC.fullmatch(name):
                    self.assertEqual(Path(path).parent.resolve(), PACKAGE / "lib", (file, name))

    def test_no_run_path_leaves_the_package(self):
        for file in self.binaries():
            paths = re.findall(r"\((R\w*PATH)\).*\[(.*)\]", run("readelf", "-d", file))
            self.assertIn(paths, [[("RUNPATH", f"$ORIGIN/{to}")] for to in (".", "lib", "../lib")])

    def test_each_library_is_there_once_with_its_licence(self):
        names = [file.name.removeprefix("rdzv-") for file in PACKAGE.glob("lib/*")]
        self.assertEqual(len(names), len({name.partition(".so")[0] for name in names}), names)

        listing = importlib.metadata.distribution("rdzv").read_text("licenses/bundled/README")
        licensed = re.findall(r"^(\S+): licence in ", listing, re.MULTILINE)
        self.assertCountEqual(licensed, [name for name in names if not name.startswith("librdzv")])

    def test_every_entry_point_loads(self):
        for entry in importlib.metadata.distribution("rdzv").entry_points:
            self.assertTrue(callable(entry.load()), entry)

    def test_libraries_that_others_loaded_globally_are_not_called(self):
        names = "SSL_CTX_new CRYPTO_malloc event_base_new_with_config event_add rdzv_client_new"
        source = self.folder / "other.c"
        source.write_text("".join(f"void {n}(void) {{ __builtin_trap(); }}" for n in names.split()))
        run("cc", "-shared", "-fPIC", source, "-o", self.folder / "other.so")
        run(BIN / "store-cli", "keygen", self.folder / "key")
        program = f"""if True:
            import ctypes, ssl
            ctypes.CDLL("{self.folder}/other.so", ctypes.RTLD_GLOBAL)
            import rdzv
            key = "{self.folder}/key"
            with rdzv.Server(listen="127.0.0.1:0", key_file=key) as server:
                with rdzv.Client(server.endpoint, token_file=key) as client:
                    print(client.add("over TLS", 7))
            """
        self.assertEqual(run(sys.executable, "-c", program), "7\n")


class Commands(Case):
    def launch(self, *argv, **options):
        return run(BIN / "rdzv-run", *argv, **options)

    def test_rdzv_perf_checks_an_all_to_all(self):
        output = self.launch("-n", "4", BIN / "rdzv-perf", "all-to-all", "-e", "1M", "-f", "32")
        self.assertIn("Wrong elements: 0 OK", output)

    def test_the_example_checks_an_all_to_all(self):
        self.launch("-n", "4", sys.executable, SOURCE / "examples/all_to_all.py")

    def test_every_command_has_the_version_of_the_package(self):
        for name in COMMANDS:
            self.assertIn(importlib.metadata.version("rdzv"), run(BIN / name, "--version").split())

    def test_a_command_does_not_import_the_package(self):
        output = run(BIN / "store-cli", "--version", env={"PYTHONPROFILEIMPORTTIME": "1"})
        self.assertEqual(re.findall(r"\| +(rdzv\S*)", output), ["rdzv_commands"])

    def test_exit_statuses_are_the_programs(self):
        self.launch("-n", "1", "sh", "-c", "exit 42", status=42)
        run(BIN / "store-cli", "no-such-command", status=2)

    def test_ranks_inherit_nothing_from_python(self):
        self.assertNotRegex(self.launch("-n", "1", "env"), "LC_CTYPE|PYTHON")
        signals = ["-n", "1", "grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]
        self.assertEqual(self.launch(*signals), run(_programs.path("rdzv-run"), *signals))

    def test_standard_streams_may_be_closed(self):
        closed = ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", BIN / "rdzv-run"]
        run(*closed, "-n", "1", "sh", "-c", "exit 42", status=42)

    def test_a_script_runs_under_the_environments_python(self):
        script = self.folder / "train.py"
        script.write_text("import sys; print(sys.prefix)")
        self.assertEqual(self.launch(script), f"{sys.prefix}\n")
        self.assertEqual(self.launch(script, env={"PYTHON_EXEC": "echo"}), f"-u {script}\n")

    def test_an_installation_into_a_target_folder_works(self):
        install_again("--target", self.folder)
        (self.folder / "rdzv/bin/rdzvd").unlink()
        target = {"PYTHONPATH": str(self.folder)}
        run(self.folder / "bin/rdzv-run", "-n", "1", "true", env=target)
        output = run(self.folder / "bin/rdzvd", "--version", env=target, status=127)
        self.assertIn(f"cannot run {self.folder}/rdzv/bin/rdzvd", output)


class Daemon(Case):
    def setUp(self):
        super().setUp()
        self.log = self.folder / "log"
        with self.log.open("w") as log:
            argv = [BIN / "rdzvd", "--listen", "127.0.0.1:0"]
            self.daemon = subprocess.Popen(argv, env=ENVIRONMENT, stderr=log)
        self.addCleanup(self.daemon.wait)
        self.addCleanup(self.daemon.kill)
        self.endpoint = self.wait_for(r"listening on (\S+)\n.*ready\n")[1]

    def wait_for(self, pattern):
        deadline = time.monotonic() + HANG_SECONDS
        while not (match := re.search(pattern, self.log.read_text(), re.DOTALL)):
            if self.daemon.poll() is not None or time.monotonic() > deadline:
                self.fail(f"rdzvd did not print {pattern!r}:\n{self.log.read_text()}")
            time.sleep(0.02)
        return match

    def test_the_launcher_finds_its_relay(self):
        self.assertIn("RDZV_RELAY=", run(BIN / "rdzv-run", "-n", "1", "-e", self.endpoint, "env"))

    def test_it_upgrades_in_place_to_what_pip_has_installed(self):
        cli = [BIN / "store-cli", "-e", self.endpoint]
        program = Path(f"/proc/{self.daemon.pid}/exe")
        run(*cli, "set", "k", "kept")
        install_again("--force-reinstall")
        self.assertFalse(program.samefile(_programs.path("rdzvd")))

        self.daemon.send_signal(signal.SIGUSR2)
        self.wait_for("upgrading in place.*ready\n")
        self.assertTrue(program.samefile(_programs.path("rdzvd")))
        self.assertEqual(run(*cli, "get", "k").strip(), "kept")
        self.daemon.terminate()
        self.assertEqual(self.daemon.wait(HANG_SECONDS), 0)


if __name__ == "__main__":
    unittest.main()

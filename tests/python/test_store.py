# SPDX-License-Identifier: MIT
"""Keys, queues, the embedded daemon, and the exceptions."""

import math
import pickle
import re
import tempfile
from datetime import timedelta
from pathlib import Path

import rdzv
from fixture import HERE, Case, need
from rdzv import _arguments, _errors


class Keys(Case):
    def test_values_are_any_bytes_and_text_is_utf8(self):
        for value in b"", bytes(range(256)), bytearray(b"x"), memoryview(b"a-b-")[::2]:
            self.client.set(b"\0\xff", value)
            self.assertEqual(self.client.get(b"\0\xff"), bytes(value))
        self.client.set("clé", "été")
        self.client.append("clé".encode(), b"!")
        self.assertEqual(self.client.get("clé").decode(), "été!")

    def test_an_absent_key_is_a_key_error(self):
        with self.assertRaisesRegex(KeyError, '^[^\'].*"absent"'):
            self.client.get("absent")
        self.assertFalse(self.client.delete("absent"))
        self.client.set("k", "v")
        self.assertTrue(self.client.delete("k"))
        self.assertFalse(self.client.check("k"))

    def test_threads_count_exactly(self):
        sums = self.pool.map(lambda _: self.client.add("n"), range(200))
        self.assertEqual(sorted(sums), list(range(1, 201)))
        self.assertEqual(self.client.add("n", -(2**63)), 200 - 2**63)
        self.assertRaises(rdzv.NotANumber, self.client.add, "n", -1000)

    def test_compare_set_tells_absent_from_empty(self):
        self.assertFalse(self.client.compare_set("k", b"", "a"))
        self.assertTrue(self.client.compare_set("k", None, "b"))
        self.assertFalse(self.client.compare_set("k", None, "c"))
        self.assertTrue(self.client.compare_set("k", "b", "d"))
        self.assertEqual(self.client.get("k"), b"d")

    def test_several_keys_at_once(self):
        self.client.multi_set({"p/b": "2", "p/a": "", "q": "3"})
        self.assertEqual(self.client.multi_get(["p/a", "none", "q"]), [b"", None, b"3"])
        self.assertEqual(self.client.list_keys("p/"), [b"p/a", b"p/b"])
        self.assertEqual((self.client.list_keys("z"), self.client.multi_get([])), ([], []))
        self.assertTrue(self.client.check("p/a"))
        self.assertFalse(self.client.check(key for key in ["p/a", "none"]))

    def test_a_wait_ends_when_the_key_comes(self):
        waiting = self.pool.submit(self.client.get, "late", wait=True)
        self.wait_for_report("late")
        self.client.set("late", "here")
        self.assertEqual(waiting.result(), b"here")

    def test_a_timeout_names_the_key(self):
        with self.assertRaisesRegex(TimeoutError, "never"):
            self.client.wait(["never"], timeout=0)
        self.assertRaises(rdzv.Timeout, self.client.get, "never", timeout=0.01)

    def test_a_queue_is_first_in_first_out(self):
        for item in "abc":
            self.client.push("q", item)
        self.assertEqual(self.client.queue_length("q"), 3)
        items = [self.client.pop("q"), self.client.pop("q", wait=True), self.client.pop("q")]
        self.assertEqual(items, [b"a", b"b", b"c"])
        self.assertRaises(rdzv.NotFound, self.client.pop, "q")
        self.assertRaises(rdzv.Timeout, self.client.pop, "q", timeout=0)

    def test_bad_arguments_are_named(self):
        for error, text, call in [
            (TypeError, "value must be str or bytes, not int", lambda c: c.set("k", 5)),
            (TypeError, "delta must be an integer", lambda c: c.add("k", 1.5)),
            (ValueError, "delta is 9223372036854775808", lambda c: c.add("k", 2**63)),
            (ValueError, "not valid text", lambda c: c.get("\ud800")),
            (ValueError, "timeout is -1", lambda c: c.wait("k", timeout=-1)),
            (ValueError, "timeout is nan", lambda c: c.wait("k", timeout=math.nan)),
            (TypeError, "seconds or a timedelta", lambda c: c.wait("k", timeout="5s")),
            (TypeError, "a Group, not str", lambda c: c.wait("k", group="world")),
            (ValueError, "name has a NUL", lambda c: c.join("a\0")),
            (TypeError, "endpoint must be str", lambda c: rdzv.Client(29300)),
            (ValueError, "needs a size", lambda c: c.join(rank=0)),
            (rdzv.LimitExceeded, "max-key", lambda c: c.set("k" * 9000, "")),
        ]:
            with self.subTest(text), self.assertRaisesRegex(error, text) as raised:
                call(self.client)
            self.assertIsInstance(raised.exception, rdzv.Error)

    def test_timeouts_are_seconds(self):
        given = [None, 0, 0.0001, 1.1, 30, timedelta(minutes=1), math.inf]
        expected = [0, 1, 1, 1100, 30000, 60000, -1]
        self.assertEqual([_arguments.to_milliseconds(seconds) for seconds in given], expected)


class Servers(Case):
    def test_a_key_keeps_out_clients_without_it(self):
        with tempfile.TemporaryDirectory() as folder:
            key = Path(folder, "key")
            self.start("store-cli", "keygen", key).finish()
            with rdzv.Server(["127.0.0.1:0", f"unix:{folder}/s"], key_file=key) as server:
                self.assertEqual(server.endpoints[1], f"unix:{folder}/s")
                with rdzv.Client(server.endpoint, token_file=key) as client:
                    client.set("k", "v")
                with rdzv.Client(server.endpoint) as client:
                    self.assertRaises(rdzv.Denied, client.get, "k")

    def test_settings_apply_and_a_bad_one_is_named(self):
        with (
            rdzv.Server(max_value=3, job_ttl=timedelta(1)) as server,
            rdzv.Client(server.endpoint) as client,
        ):
            self.assertRaises(rdzv.LimitExceeded, client.set, "k", "four")
        self.assertRaisesRegex(rdzv.InvalidArgument, "colour", rdzv.Server, colour="red")
        self.assertRaisesRegex(OSError, "in use", rdzv.Server, self.server.endpoint)

    def test_a_closed_server_is_unreachable(self):
        self.server.close()
        self.assertRaises(rdzv.Unreachable, self.new_client(timeout=0.05).connect)


class Package(Case):
    def test_importing_it_imports_no_framework(self):
        code = "print([name for name in ('torch', 'numpy') if name in sys.modules])"
        self.assertEqual(self.start_python(code).finish(), "[]\n")

    def test_each_status_has_an_exception_that_can_be_pickled(self):
        header = (HERE / "../../include/rdzv/rdzv.h").read_text()
        kinds = set()
        for status in re.findall(r"^    RDZV_ERR_\w+ = (\d+)", header, re.MULTILINE):
            failure = [(1, 2)], 2, b"world", b"", b"", b"host", 7, 1
            error = pickle.loads(pickle.dumps(_errors.from_status(int(status), b"text", failure)))
            self.assertEqual((str(error), error.ranks, error.pid), ("text", [1, 2], 7))
            self.assertNotIn(type(error), kinds | {rdzv.Error})
            kinds.add(type(error))
        self.assertGreaterEqual(len(kinds), 20)

    def test_the_example_runs_under_the_launcher(self):
        example = HERE / "../../examples/all_to_all.py"
        self.assertIn(" 0 wrong", self.start("rdzv-run", "-n", "4", "python", example).finish())

    def test_the_manuals_first_program_runs_as_printed(self):
        need("numpy")
        page = (HERE / "../../docs/python.md").read_text()
        code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
        output = self.start("rdzv-run", "-n", "3", "python", "-c", code).finish()
        self.assertEqual(output.count("of 3: [3. 3. 3. 3.]"), 3, output)

# SPDX-License-Identifier: MIT
"""PyTorch's client cannot tell rdzvd, or a relay to it, from PyTorch's own server."""

import os
import random
import socket
from datetime import timedelta

from fixture import HANG_SECONDS, Case, Daemon
from hosts import Hosts

# Hundreds of the operations are meant to fail, and each would log a stack.
os.environ["TORCH_CPP_LOG_LEVEL"] = "FATAL"

import torch.distributed as dist

HANG = timedelta(seconds=HANG_SECONDS)
MOMENT = timedelta(milliseconds=1)
KEYS = ["a", "b", "n", "", "/", "init/", "p/a", "ключ", "k" * 4000]
QUEUES = ["q", "p/q"]
VALUES = [b"", b"0", b"-7", b" +12abc", b"9223372036854775807", b"text", b"\0\xff", b"v" * 100_000]


def connect(port, host="127.0.0.1"):
    return dist.TCPStore(host, int(port), is_master=False, timeout=HANG)


def waiting(store, keys, call):
    """A wait that must fail times out at once, and one that must pass cannot time out."""
    store.set_timeout(HANG if store.check(keys) else MOMENT)
    return call()


def choose_operation(rng):
    """Return a name, and a function of a store."""
    key, queue = rng.choice(KEYS), rng.choice(QUEUES)
    keys = rng.choices(KEYS, k=rng.randint(1, 3))
    value, other = rng.choices(VALUES, k=2)
    values = rng.choices(VALUES, k=len(keys))
    delta = rng.choice([0, 1, -5, 2**63 - 1, -(2**63)])
    operations = {
        "set": lambda s: s.set(key, value),
        "get": lambda s: waiting(s, [key], lambda: s.get(key)),
        "add": lambda s: s.add(key, delta),
        "append": lambda s: s.append(key, value),
        "compare_set": lambda s: s.compare_set(key, other, value),
        "check": lambda s: s.check([*keys, queue][: len(keys) + (delta == 0)]),
        "wait": lambda s: waiting(s, keys, lambda: s.wait(keys)),
        "delete_key": lambda s: s.delete_key(key),
        "num_keys": lambda s: s.num_keys(),
        "list_keys": lambda s: sorted(s.list_keys()),
        "multi_set": lambda s: s.multi_set(keys, values),
        "multi_get": lambda s: waiting(s, keys, lambda: s.multi_get(keys)),
        "queue_push": lambda s: s.queue_push(queue, value),
        "queue_pop": lambda s: s.queue_pop(queue, block=False),
        "blocking queue_pop": lambda s: waiting(s, [queue], lambda: s.queue_pop(queue)),
        "queue_len": lambda s: s.queue_len(queue),
        "barrier": lambda s: s.barrier("arrivals", 1, HANG),
        "barrier that times out": lambda s: s.barrier("arrivals", 10**9, MOMENT),
        "prefixed": lambda s: dist.PrefixStore("p", s).compare_set("a", other, value),
    }
    return rng.choice(list(operations.items()))


class Client:
    def __init__(self, *address):
        self.address, self.store = address, connect(*address)

    def apply(self, operation):
        """Return the result, or the kind of error."""
        try:
            return operation(self.store)
        except dist.DistError as error:
            if isinstance(error, dist.DistNetworkError):
                self.store = connect(*self.address)
            return type(error)


class StoreTest(Case):
    def compare_with_pytorchs_server(self, **clients):
        seed = int(os.environ.get("RDZV_TEST_SEED", "1"))
        rng = random.Random(seed)
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        server = dist.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
        )
        theirs = Client(server.port)

        errors = set()
        for number in range(4000):
            name, operation = choose_operation(rng)
            expected = theirs.apply(operation)
            for label, ours in clients.items():
                context = f"{label}, seed {seed}, #{number}: {name}"
                self.assertEqual(ours.apply(operation), expected, context)
            if isinstance(expected, type):
                errors.add(expected)
        self.assertEqual(errors, {dist.DistNetworkError, dist.DistStoreError, dist.QueueEmptyError})

    def test_random_operations_give_the_same_results_on_both_servers(self):
        port = Daemon(self).create_job("a")["MASTER_PORT"]
        self.compare_with_pytorchs_server(daemon=Client(port))

    def test_random_operations_give_the_same_results_through_relays(self):
        # This process is on node 1, so in one mode it is a remote peer, and in the other local.
        hosts, clients = Hosts(self), {}
        for mode in "first-node", "each-node":
            script = "echo master $MASTER_PORT $MASTER_ADDR; exec sleep infinity"
            launchers = hosts.launch(mode, "sh", "-c", script)
            clients[mode] = Client(*launchers[1].wait_for(r"^master (\S+) (\S+)").groups())
        self.compare_with_pytorchs_server(**clients)

    def test_store_cli_sees_the_same_keys(self):
        daemon = Daemon(self)
        store = connect(daemon.create_job("a")["MASTER_PORT"])

        dist.PrefixStore("p", store).set("a", "1")
        store.wait(["p/a"])
        self.assertEqual(daemon.cli("-ja", "get", "p/a")["value"], "1")
        daemon.cli("-ja", "set", "b", "2")
        self.assertEqual(store.get("b"), b"2")

    def test_a_get_in_an_aborted_job_raises_instead_of_returning_nothing(self):
        daemon = Daemon(self)
        port = daemon.create_job("a")["MASTER_PORT"]
        earlier = connect(port)

        daemon.cli("job", "abort", "a")
        for store in earlier, connect(port):
            self.assertRaises(dist.DistNetworkError, store.get, "absent")

    def test_a_port_opens_beside_a_wildcard_and_a_specific_listener(self):
        if not os.environ.get("RDZV_TEST_CONFINED"):
            self.skipTest("a wildcard needs a network namespace")
        daemon = Daemon(self, "--listen=0.0.0.0:0", "--insecure")
        self.assertEqual(connect(daemon.create_job("a")["MASTER_PORT"]).add("n", 2), 2)

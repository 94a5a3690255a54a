# SPDX-License-Identifier: MIT
"""Clients that make random calls, each on a thread, and record what they were told and when."""

import itertools
import math
import random
import threading
import time

import rdzv
from linearizability import Call

KEYS = {"set": "value", "get": "value", "add": "counter", "push": "queue", "pop": "queue"}
PAUSE_SECONDS = 0.02


class Worker(threading.Thread):
    """Knows both head nodes. None of its calls may fail."""

    # Pops outnumber pushes, since each overlap of two pushes doubles the checker's work until then.
    ops = ("set", "get", "get", "add", "add", "push", "pop", "pop")

    def __init__(self, name, endpoint, token):
        super().__init__(name=name, daemon=True)
        self.endpoint, self.token = endpoint, token
        self.history, self.errors = [], []
        self.is_over = threading.Event()
        self.chance, self.numbers = random.Random(name), itertools.count()

    def call(self, client):
        op = self.chance.choice(self.ops)
        value = f"{self.name}/{next(self.numbers)}".encode()
        arguments = {"set": [value], "push": [value], "add": [self.chance.randint(1, 9)]}.get(
            op, []
        )
        began, result = time.monotonic(), None
        try:
            result = getattr(client, op)(KEYS[op], *arguments)
        except rdzv.NotFound:
            pass
        except rdzv.OutcomeUnknown:
            if op == "set":
                self.history.append(Call(op, KEYS[op], value, None, began, math.inf))
            raise
        argument = arguments[0] if arguments else None
        self.history.append(Call(op, KEYS[op], argument, result, began, time.monotonic()))

    def work(self, **options):
        with rdzv.Client(self.endpoint, token=self.token, **options) as client:
            while not self.is_over.wait(self.chance.uniform(0, 2 * PAUSE_SECONDS)):
                self.call(client)

    def run(self):
        try:
            self.work()
        except rdzv.Error as error:
            self.errors.append(error)

    def stop(self):
        self.is_over.set()
        self.join()


class PinnedWorker(Worker):
    """Knows one head node, and keeps asking it. So it hears a daemon that should be silent."""

    ops = ("set", "get", "get")

    def run(self):
        while not self.is_over.is_set():
            try:
                self.work(timeout=0.5)
            except (rdzv.Unreachable, rdzv.OutcomeUnknown, rdzv.Expired):
                continue
            except rdzv.Error as error:
                self.errors.append(error)
                return

# SPDX-License-Identifier: MIT
"""The checker, on histories whose verdict is known, and beside a search of every order."""

import itertools
import math
import random
import unittest

from linearizability import IMPOSSIBLE, Call, apply, find_violation


def history(*calls):
    """Each call is (op, argument, result, began, ended)."""
    return [Call(op, "key", *rest) for op, *rest in calls]


LINEARIZABLE = {
    "a read during a write sees either value": history(
        ("set", 1, None, 0, 9), ("get", None, None, 1, 2), ("get", None, 1, 3, 4)
    ),
    "overlapping adds take any order": history(("add", 1, 3, 0, 5), ("add", 2, 2, 1, 6)),
    "overlapping pushes take any order": history(
        ("push", 1, None, 0, 3), ("push", 2, None, 1, 4), ("pop", None, 2, 5, 6)
    ),
    "an unknown set may come late": history(
        ("set", 1, None, 0, math.inf), ("set", 2, None, 1, 2), ("get", None, 1, 3, 4)
    ),
    "an unknown set may never come": history(
        ("set", 1, None, 0, math.inf), ("get", None, None, 1, 2)
    ),
}

NOT_LINEARIZABLE = {
    "a stale read": history(("set", 1, None, 0, 1), ("set", 2, None, 2, 3), ("get", None, 1, 4, 5)),
    "a lost write": history(("set", 1, None, 0, 1), ("get", None, None, 2, 3)),
    "a write that is seen and then gone": history(
        ("set", 1, None, 0, math.inf), ("get", None, 1, 1, 2), ("get", None, None, 3, 4)
    ),
    "a read of the future": history(("get", None, 1, 0, 1), ("set", 1, None, 2, math.inf)),
    "a lost add": history(("add", 1, 1, 0, 5), ("add", 1, 1, 1, 6)),
    "an add that is applied twice": history(("add", 1, 1, 0, 1), ("add", 1, 3, 2, 3)),
    "an item that is popped twice": history(
        ("push", 1, None, 0, 1), ("pop", None, 1, 2, 5), ("pop", None, 1, 3, 6)
    ),
    "a lost item": history(("push", 1, None, 0, 1), ("pop", None, None, 2, 3)),
    "items out of order": history(
        ("push", 1, None, 0, 1), ("push", 2, None, 2, 3), ("pop", None, 2, 4, 5)
    ),
}


def some_order_explains(calls):
    def explains(order):
        state = None
        for call in order:
            if (state := apply(call, state)) is IMPOSSIBLE:
                return False
        return all(a.began <= b.ended for a, b in itertools.combinations(order, 2))

    return any(map(explains, itertools.permutations(calls)))


def random_history(chance):
    write, read = chance.choice([("set", "get"), ("push", "pop")])
    calls = []
    for value in range(1, 6):
        began = chance.uniform(0, 10)
        times = began, began + chance.uniform(0, 6)
        if chance.random() < 0.6:
            calls.append((write, value, None, *times))
        else:
            calls.append((read, None, chance.choice([None, 1, 2, 3]), *times))
    return history(*calls)


class CheckerTest(unittest.TestCase):
    def test_it_accepts_what_concurrency_allows(self):
        for name, calls in LINEARIZABLE.items():
            with self.subTest(name):
                self.assertIsNone(find_violation(calls))

    def test_it_catches_each_kind_of_fault(self):
        for name, calls in NOT_LINEARIZABLE.items():
            with self.subTest(name):
                self.assertIsNotNone(find_violation(calls))

    def test_it_agrees_with_a_search_of_every_order(self):
        chance, verdicts = random.Random(1), set()
        for _ in range(1000):
            calls = random_history(chance)
            verdicts.add(verdict := some_order_explains(calls))
            self.assertEqual(find_violation(calls) is None, verdict, calls)
        self.assertEqual(verdicts, {True, False})

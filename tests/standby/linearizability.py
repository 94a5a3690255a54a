# SPDX-License-Identifier: MIT
"""Decides whether a history of calls is linearizable, one key at a time.

It walks through the history in time order, and keeps every state that the key could be in, each
with the calls in flight that have already taken effect. When a call returns, only the states in
which it has taken effect survive. The cost is linear in the history, for a given concurrency.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

IMPOSSIBLE = object()


@dataclass(frozen=True, eq=False)
class Call:
    op: str
    key: str
    argument: object
    result: object
    """None for a key that is absent, or a queue that is empty."""
    began: float
    ended: float
    """Infinite for a set whose outcome is unknown: it may take effect at any time, or never."""


def apply(call, state):
    """The key's state after the call, if the call could have had its result. None is absent."""
    match call.op:
        case "set":
            return call.argument
        case "get":
            return state if call.result == state else IMPOSSIBLE
        case "add":
            return call.result if call.result == (state or 0) + call.argument else IMPOSSIBLE
        case "push":
            return (*(state or ()), call.argument)
        case "pop":
            first, *rest = state or (None,)
            return (tuple(rest) or None) if call.result == first else IMPOSSIBLE
    raise ValueError(call.op)


def after_return(possibilities, in_flight, returning):
    """Let any calls in flight take effect, in any order, until the one that returns has."""
    survivors, seen, unexplored = set(), set(possibilities), list(possibilities)
    while unexplored:
        state, done = unexplored.pop()
        if returning in done:
            survivors.add((state, done - {returning}))
            continue
        for call in in_flight - done:
            following = apply(call, state), done | {call}
            if following[0] is not IMPOSSIBLE and following not in seen:
                seen.add(following)
                unexplored.append(following)
    return survivors


def settle_unknown_sets(calls):
    """Values are unique. So a set that nobody saw may as well never have happened, and one that
    was seen had taken effect by then. This keeps such sets from staying in flight for ever."""
    first_seen = {}
    for call in calls:
        if call.op == "get":
            first_seen[call.result] = min(call.ended, first_seen.get(call.result, math.inf))
    for call in calls:
        if call.ended != math.inf:
            yield call
        elif call.argument in first_seen:
            ended = max(call.began, first_seen[call.argument])
            yield Call(call.op, call.key, call.argument, None, call.began, ended)


def check_key(calls):
    events = [(c.began, False, c) for c in calls] + [(c.ended, True, c) for c in calls]
    possibilities, in_flight = {(None, frozenset())}, set()
    for _, returns, call in sorted(events, key=lambda event: event[:2]):
        if not returns:
            in_flight.add(call)
            continue
        possibilities = after_return(possibilities, in_flight, call)
        if not possibilities:
            return call
        in_flight.remove(call)
    return None


def find_violation(history):
    """A call whose result no order of the calls explains, or None."""
    by_key = defaultdict(list)
    for call in history:
        by_key[call.key].append(call)
    for calls in by_key.values():
        if violation := check_key(list(settle_unknown_sets(calls))):
            return violation
    return None

# SPDX-License-Identifier: MIT
"""The processes whose stacks python.c reads. The first argument names the function to run."""

import ctypes
import multiprocessing
import os
import sys
import threading
import time
import traceback

LIBRARY = "/venv/lib/python3.99/site-packages/"


def announce():
    """Prints the caller's stack as Python sees it, and returns the seconds to sleep for."""
    frames = reversed(traceback.extract_stack()[:-1])
    text = "".join(f"{frame.filename}:{frame.lineno} {frame.name};" for frame in frames)
    os.write(1, b"stack " + text.encode(errors="surrogateescape") + b"\n")
    return 600


def hold_gil():
    ctypes.PyDLL(None).sleep(announce())


def define(source, file):
    """Returns the first thing that the source defines."""
    names = {}
    exec(compile(source, file, "exec"), globals(), names)  # noqa: S102
    return next(iter(names.values()))


def calling(name, file):
    return define(f"def {name}(first, *rest): first(*rest)", file)


class Constructed:
    def __init__(self, last):
        if last:
            hold_gil()


def generator():
    # Often enough for the interpreter to specialise the call.
    for i in range(100):
        yield Constructed(i == 99)


def varied():
    class Path(str):
        pass

    threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    jumps = "def jumps(first):\n" + "    x = 1\n" * 300 + "    list(" + "\n" * 5000 + "first())"
    calling("caf\xe9", "/donn\xe9es/a.py")(
        calling("\u8bfb", "/\u6570\u636e/b.py"),
        calling("\U00020000", "/\U0001f600/c.py"),
        calling("undecodable", "/\udcff/d.py"),
        calling("subclass", Path("/e.py")),
        define(jumps, "/jumps.py"),
        generator,
    )


def long_name():
    calling("inner", "/" + "\u6570" * 1000 + "/end.py")(hold_gil)


def deep():
    def middle(*rest):
        rest[0](*rest[1:])

    def recurse(depth, *rest):
        return recurse(depth - 1, *rest) if depth else middle(*rest)

    sys.setrecursionlimit(10000)
    layers = [calling(f"layer{i}", f"{LIBRARY}transformers/{'x' * 60}.py") for i in range(100)]
    recurse(2000, *layers, calling("forward", "/model.py"), *layers[:50], time.sleep, 600)


def busy():
    def count(depth):
        yield from count(depth - 1) if depth else range(3)

    def work():
        return sum(count(5))

    print("started", flush=True)
    while True:
        work()


def load_item():
    time.sleep(announce())


def _worker_loop(queue, is_stuck):
    # So that it ends with its rank, which the test kills.
    threading.Thread(target=lambda: (multiprocessing.parent_process().join(), os._exit(0))).start()
    if is_stuck:
        load_item()
    queue.get()


def with_workers(method, file):
    context = multiprocessing.get_context(method)
    queue = context.Queue()
    for is_stuck in (False, True):
        context.Process(target=_worker_loop, args=(queue, is_stuck)).start()
    calling("_try_get_data", LIBRARY + file)(queue.get)


if __name__ == "__main__":
    print("version", "supported" if sys.version_info >= (3, 10) else "old", flush=True)
    globals()[sys.argv[1]](*sys.argv[2:])

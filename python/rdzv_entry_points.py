# SPDX-License-Identifier: MIT
"""What PyTorch loads by itself: in every `import torch`, and in every torchrun.

An exception here would break `import torch`. So the package is imported only when rdzv is used,
which is also when whatever is wrong with it shows.
"""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any


def rendezvous(url: str, **options: Any) -> object:
    from rdzv.torch import _url

    return _url.rendezvous(url, **options)


def create_handler(parameters: Any) -> object:
    from rdzv.torch import _handler

    return _handler.Handler(parameters)


def _tell_watcher(default_group: object) -> None:
    is_in_job = os.environ.get("RDZV_JOB") and os.environ.get("RDZV_WATCH") != "0"
    if is_in_job or "rdzv.torch._watcher" in sys.modules:
        from rdzv.torch import _watcher

        _watcher.follow(default_group)


def _follow_default_group(c10d: Any) -> None:
    """PyTorch has no hook for that group's beginning and end, but one function sets it."""
    update = c10d._update_default_pg
    if hasattr(update, "tells_rdzv"):
        return

    @functools.wraps(update)
    def update_and_tell(group: object) -> None:
        update(group)
        with contextlib.suppress(Exception):
            _tell_watcher(group)

    vars(update_and_tell)["tells_rdzv"] = True
    c10d._update_default_pg = update_and_tell


def register() -> None:
    import torch.distributed

    distributed: Any = torch.distributed
    with contextlib.suppress(AttributeError):
        _follow_default_group(distributed.distributed_c10d)
    # That is how PyTorch refuses a second registration.
    with contextlib.suppress(RuntimeError):
        distributed.register_rendezvous_handler("rdzv", rendezvous)


def register_url_scheme() -> None:
    """If this fails, PyTorch has no handler for rdzv://, and `import rdzv.torch` says why."""
    with contextlib.suppress(Exception):
        register()


def torchrun_backend() -> Callable[[Any], object]:
    return create_handler

# SPDX-License-Identifier: MIT
"""What PyTorch loads by itself: in every `import torch`, and in every torchrun.

An exception here would break `import torch`. So the package is imported only when rdzv is used,
which is also when whatever is wrong with it shows.
"""

import contextlib
from collections.abc import Callable
from typing import Any


def rendezvous(url: str, **options: Any) -> object:
    from rdzv.torch import _url

    return _url.rendezvous(url, **options)


def create_handler(parameters: Any) -> object:
    from rdzv.torch import _handler

    return _handler.Handler(parameters)


def register() -> None:
    import torch.distributed

    distributed: Any = torch.distributed
    # That is how PyTorch refuses a second registration.
    with contextlib.suppress(RuntimeError):
        distributed.register_rendezvous_handler("rdzv", rendezvous)


def register_url_scheme() -> None:
    """If this fails, PyTorch has no handler for rdzv://, and `import rdzv.torch` says why."""
    with contextlib.suppress(Exception):
        register()


def torchrun_backend() -> Callable[[Any], object]:
    return create_handler

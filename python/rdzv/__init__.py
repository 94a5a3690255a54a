# SPDX-License-Identifier: MIT
"""Keys, queues, groups and collectives for the processes of a distributed job.

    with rdzv.Client() as client, client.join() as world, rdzv.Communicator(world) as comm:
        comm.all_reduce(x)

Timeouts are seconds or a timedelta. None takes the client's default, and math.inf never ends.
"""

from rdzv import _native
from rdzv._client import Client
from rdzv._communicator import Communicator
from rdzv._errors import (
    Aborted,
    Cancelled,
    Conflict,
    Denied,
    Error,
    Expired,
    GPUError,
    InvalidArgument,
    InvalidType,
    LimitExceeded,
    NetworkError,
    NotANumber,
    NotFound,
    OutcomeUnknown,
    OutOfMemory,
    PeerLost,
    ProtocolError,
    SystemCallError,
    Timeout,
    TooLong,
    Unreachable,
    Unsupported,
)
from rdzv._group import Group
from rdzv._request import Request
from rdzv._server import Server
from rdzv._window import Window

__version__: str = _native.VERSION

__all__ = [
    "Aborted",
    "Cancelled",
    "Client",
    "Communicator",
    "Conflict",
    "Denied",
    "Error",
    "Expired",
    "GPUError",
    "Group",
    "InvalidArgument",
    "InvalidType",
    "LimitExceeded",
    "NetworkError",
    "NotANumber",
    "NotFound",
    "OutOfMemory",
    "OutcomeUnknown",
    "PeerLost",
    "ProtocolError",
    "Request",
    "Server",
    "SystemCallError",
    "Timeout",
    "TooLong",
    "Unreachable",
    "Unsupported",
    "Window",
]

# Tracebacks then show the names that programs use.
for _name in __all__:
    globals()[_name].__module__ = __name__

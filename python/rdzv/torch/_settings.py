# SPDX-License-Identifier: MIT
"""What torchrun's command line asks of the backend."""

import math
from dataclasses import dataclass

from torch.distributed.elastic.rendezvous import RendezvousParameters

_STORE_MODES = ("first-node", "each-node")
_KEYS = (
    "join_timeout",
    "timeout",
    "last_call_timeout",
    "keep_alive_interval",
    "keep_alive_max_attempt",
    "is_host",
    "torch_store",
)
# So that a command line for c10d needs no other change than the backend's name.
_KEYS_WITHOUT_EFFECT = ("read_timeout", "close_timeout", "heartbeat_timeout", "use_libuv")

# Nobody waits for the only node of a job, so it may be suspended for as long as its store lasts.
_LONE_PEER_TIMEOUT = 24 * 3600.0


@dataclass(frozen=True)
class Settings:
    endpoint: str
    run_id: str
    min_nodes: int
    max_nodes: int
    local_addr: str | None
    join_timeout: float
    last_call: float
    peer_timeout: float | None
    is_host: bool | None
    torch_store: str

    @property
    def is_elastic(self) -> bool:
        return self.min_nodes < self.max_nodes

    @property
    def has_run_id(self) -> bool:
        return self.run_id != "none"


def _number(parameters: RendezvousParameters, key: str, default: float) -> float:
    value = parameters.get(key, default)
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"--rdzv-conf: {key} is {value!r}, but must be a number from 0")


def _peer_timeout(parameters: RendezvousParameters) -> float | None:
    interval = _number(parameters, "keep_alive_interval", 5)
    attempts = _number(parameters, "keep_alive_max_attempt", 3)
    if parameters.max_nodes == 1:
        return _LONE_PEER_TIMEOUT
    is_given = any(key.startswith("keep_alive_") for key in parameters.config)
    return interval * attempts if is_given else None


def read_settings(parameters: RendezvousParameters) -> Settings:
    for key, value in parameters.config.items():
        if key not in _KEYS + _KEYS_WITHOUT_EFFECT and (key, value) != ("store_type", "tcp"):
            raise ValueError(f"--rdzv-conf: rdzv has no {key}={value}; it has {', '.join(_KEYS)}")
    torch_store = parameters.get("torch_store", _STORE_MODES[0])
    if torch_store not in _STORE_MODES:
        modes = " or ".join(_STORE_MODES)
        raise ValueError(f"--rdzv-conf: torch_store is {torch_store!r}, but must be {modes}")
    return Settings(
        endpoint=(parameters.endpoint or "").strip(),
        run_id=parameters.run_id,
        min_nodes=parameters.min_nodes,
        max_nodes=parameters.max_nodes,
        local_addr=parameters.local_addr,
        join_timeout=_number(parameters, "join_timeout", _number(parameters, "timeout", 900)),
        last_call=_number(parameters, "last_call_timeout", 30),
        peer_timeout=_peer_timeout(parameters),
        is_host=parameters.get_as_bool("is_host"),
        torch_store=torch_store,
    )

# SPDX-License-Identifier: MIT
"""Reports an agent's workers from outside, so that one which is stopped has a state and a stack."""

import array
import contextlib

from torch.distributed.elastic.agent.server.api import Worker

from rdzv import Client, Error, Unreachable, _launcher, _native
from rdzv.torch._daemon import Daemon

# The agent does not look after its workers meanwhile.
_CONNECT_SECONDS = 1.0


class Observer:
    """For one attempt. It is best effort: nothing that goes wrong here stops a worker."""

    _client: Client | None = None
    _is_settled = False

    def __init__(self, daemon: Daemon, job: str) -> None:
        self._daemon, self._job = daemon, job

    def ensure_started(self, workers: list[Worker]) -> None:
        """Call it whenever the workers are found running. It tries again for an absent daemon."""
        if self._is_settled:
            return
        with contextlib.suppress(Error):
            self._is_settled = True
            if not self._client:
                self._client = self._daemon.client(self._job, _CONNECT_SECONDS)
                pids = array.array("i", [worker.id for worker in workers]).tobytes()
                self._handle = _native.observer_new(
                    self._client._handle, workers[0].global_rank, pids
                )
            try:
                _launcher.connect(self._client, _CONNECT_SECONDS)
            except Unreachable:
                self._is_settled = False

    def close(self) -> None:
        """Its client would keep the attempt's store from ending."""
        self._is_settled = True
        if self._client:
            self._client.close()

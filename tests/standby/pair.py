# SPDX-License-Identifier: MIT
"""The two head nodes of ./cluster, and the faults that can befall the active one."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from fixture import HANG_SECONDS

CLUSTER = Path(os.environ["RDZV_TEST_CLUSTER"])
ENDPOINT = "head1:29300,head2:29300"
ACTIVE, STANDBY = "^ready$", "^standby: "
DISABLED, FORWARDING = "0", "3"  # States of a bridge's port.

# Longer than a lease, and than a client's patience with a silent daemon.
BRIEF_SECONDS = 4


def on(host):
    return ["nsenter", f"--net=/run/netns/{host}"]


class Head:
    def __init__(self, pair, name, env):
        self.pair, self.name, self.env = pair, name, env
        self.state = CLUSTER / name / pair.case.folder.name
        self.runs, self.mark = [], 0

    def start(self):
        flags = ["--standby", "--listen=0.0.0.0", "--advertise=head1,head2", "--compact-after=256K"]
        paths = ["--key-file", self.pair.key, "--state-dir", self.state]
        self.runs.append(self.pair.case.start(*on(self.name), "rdzvd", *flags, *paths, **self.env))
        self.mark = 0

    @property
    def process(self):
        return self.runs[-1]

    def become(self, role):
        """Wait until the log says so anew."""
        self.mark = self.process.wait_for(role, after=self.mark).end()

    @property
    def is_active(self):
        return re.findall(f"{ACTIVE}|{STANDBY}", self.process.output, re.MULTILINE)[-1] == "ready"

    def signal(self, number):
        self.process.popen.send_signal(number)

    def kill(self):
        self.process.popen.kill()
        self.process.popen.wait()

    def await_storage(self):
        """GlusterFS's client reconnects some seconds after a heal."""
        deadline = time.monotonic() + HANG_SECONDS
        while not os.path.exists(self.state / "journal"):
            self.pair.case.assertLess(time.monotonic(), deadline, f"{self.name} has no storage")
            time.sleep(0.1)

    def _set_ports(self, networks, state):
        """Off its bridge, a link would still deliver to the storage server, which has that end."""
        for network in networks:
            link = f"{self.name}-{network}"
            subprocess.run(["bridge", "link", "set", "dev", link, "state", state], check=True)

    def cut(self, *networks):
        self._set_ports(networks, DISABLED)

    def heal(self):
        self._set_ports(["cluster", "storage"], FORWARDING)


class Pair:
    def __init__(self, case, **first_env):
        """`first_env` goes to the daemon that is active at first."""
        self.case, self.key = case, case.folder / "key"
        self.active, self.standby = Head(self, "head1", first_env), Head(self, "head2", {})
        self.terms = []
        """For each takeover: the head node, and when it was seen to serve."""

        case.start("store-cli", "keygen", self.key).finish()
        for head, role in ((self.active, ACTIVE), (self.standby, STANDBY)):
            case.addCleanup(head.heal)
            head.start()
            head.become(role)

    def cli(self, *arguments):
        admin = ["store-cli", "--json", "-e", ENDPOINT, "--token-file", self.key]
        return json.loads(self.case.start(*admin, *arguments).finish())

    def await_takeover(self):
        """Returns the head node that was active."""
        self.standby.become(ACTIVE)
        self.active, self.standby = self.standby, self.active
        self.terms.append((self.active.name, time.monotonic()))
        return self.standby

    def _kill_and_restart(self):
        self.active.kill()
        self.active.heal()
        old = self.await_takeover()
        old.start()
        old.become(STANDBY)

    def _cut_until_the_lock_passes(self, *networks):
        self.active.cut(*networks)
        old = self.await_takeover()
        time.sleep(BRIEF_SECONDS)
        old.heal()
        old.signal(signal.SIGCONT)
        old.become(STANDBY)

    # Faults that end in a takeover.

    def kill(self):
        self._kill_and_restart()

    def freeze_and_kill(self):
        """As systemd's watchdog does."""
        self.active.signal(signal.SIGSTOP)
        time.sleep(BRIEF_SECONDS)
        self._kill_and_restart()

    def cut_clients_and_kill(self):
        """The clients never hear that their connections have closed."""
        self.active.cut("cluster")
        self.active.kill()
        old = self.await_takeover()
        time.sleep(BRIEF_SECONDS)
        old.heal()
        old.start()
        old.become(STANDBY)

    def freeze_host(self):
        self.active.signal(signal.SIGSTOP)
        self._cut_until_the_lock_passes("cluster", "storage")

    def cut_storage(self):
        self._cut_until_the_lock_passes("storage")

    def cut_both(self):
        self._cut_until_the_lock_passes("cluster", "storage")

    def pass_the_lock(self):
        """The worst case: the lock passes from a daemon that runs, and can still write."""
        for name in ("lock.flock", "lock.fcntl"):
            (self.standby.state / name).unlink()
        return self.await_takeover()

    def lose_the_lock(self):
        self.pass_the_lock().become(STANDBY)

    # Faults through which the active daemon keeps its lock.

    def freeze_briefly(self):
        self.active.signal(signal.SIGSTOP)
        time.sleep(BRIEF_SECONDS)
        self.active.signal(signal.SIGCONT)

    def _cut_briefly(self, *networks):
        self.active.cut(*networks)
        time.sleep(BRIEF_SECONDS)
        self.active.heal()

    def cut_clients_briefly(self):
        self._cut_briefly("cluster")

    def cut_storage_briefly(self):
        self._cut_briefly("storage")

    def cut_both_briefly(self):
        self._cut_briefly("cluster", "storage")

    def upgrade_in_turn(self):
        for head, role in ((self.standby, STANDBY), (self.active, ACTIVE)):
            head.signal(signal.SIGUSR2)
            head.become(role)

    # After this one, either daemon may get the lock.

    def restart_the_storage(self):
        gluster = ["gluster", "--mode=script", "volume"]
        subprocess.run([*gluster, "stop", "state"], check=True, stdout=subprocess.DEVNULL)
        self.active.become(STANDBY)
        subprocess.run([*gluster, "start", "state"], check=True, stdout=subprocess.DEVNULL)
        self.cli("-t", "2m", "status")
        if self.active.is_active:
            self.active.become(ACTIVE)
        else:
            self.await_takeover()

# SPDX-License-Identifier: MIT
"""Two nodes and a head node, each in a network namespace. Node 1 is the one that the tests run in."""

import json
import os
import shutil

SUBNET = "10.77.0."
SEARCH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Hosts:
    """The head node runs a daemon with a key and a journal. The nodes get only jobs' tokens."""

    def __init__(self, case):
        if not os.environ.get("RDZV_TEST_CONFINED") or not shutil.which("ip", path=SEARCH):
            case.skipTest("hosts need network namespaces, and the program ip")
        self.case, self.key = case, case.folder / "key"
        self.endpoint = f"{SUBNET}3:29300"

        self.script([], f"ip link add eth0 up type bridge; ip address add {SUBNET}2/24 dev eth0")
        case.addCleanup(self.script, [], "ip link delete eth0")
        self.nodes = [self.plug_in(1), []]
        self.head = self.plug_in(3)
        case.start("store-cli", "keygen", self.key).finish()
        self.start_daemon()

    def script(self, host, commands):
        self.case.start(*host, "sh", "-ec", commands, PATH=SEARCH).finish()

    def plug_in(self, number):
        """Make a host, and return the words that run a command there."""
        holder = self.case.start("unshare", "--net", "sh", "-c", "echo up; exec sleep infinity")
        holder.wait_for("^up$")
        pid, cable = holder.popen.pid, f"cable{number}"
        host = ["nsenter", f"--net=/proc/{pid}/ns/net"]

        self.script([], f"ip link add {cable} up master eth0 type veth peer eth0 netns {pid}")
        self.case.addCleanup(self.script, [], f"ip link delete {cable}")
        self.script(
            host,
            f"ip link set lo up; ip address add {SUBNET}{number}/24 dev eth0; ip link set eth0 up;"
            "until ip link show eth0 | grep -q 'state UP'; do sleep 0.02; done",
        )
        return host

    def start_daemon(self):
        flags = ["--listen", self.endpoint, "--key-file", self.key]
        state = self.case.folder / "state"
        self.daemon = self.case.start(*self.head, "rdzvd", *flags, "--state-dir", state)
        self.daemon.wait_for("ready$")

    def kill_and_restart_daemon(self):
        self.daemon.popen.kill()
        self.daemon.popen.wait()
        self.start_daemon()

    def create_job(self, name):
        """Returns the job's variables."""
        admin = ["store-cli", "--json", "-e", self.endpoint, "--token-file", self.key]
        return json.loads(self.case.start(*admin, "job", "create", name).finish())["env"]

    def launch(self, mode, *program):
        """Run one rank on each node, in a new job that is named after the mode of --torch-store."""
        flags = ["-n1", "--nodes=2", "--torch", f"--torch-store={mode}"]
        env = self.create_job(mode) | {"GLOO_SOCKET_IFNAME": "eth0"}
        return [
            self.case.start(*host, "rdzv-run", *flags, f"--node-rank={node}", *program, **env)
            for node, host in enumerate(self.nodes)
        ]

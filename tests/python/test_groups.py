# SPDX-License-Identifier: MIT
"""Groups: their rounds, and what the other ranks hear when one fails."""

import socket
import threading

import rdzv
from fixture import HANG_SECONDS, Case


class Rounds(Case):
    def test_ranks_know_their_places(self):
        def place(group):
            self.assertEqual(group.node_count, 2)
            return group.rank, group.size, group.node, group.local_rank, group.local_size

        expected = [(0, 3, 0, 0, 2), (1, 3, 0, 1, 2), (2, 3, 1, 0, 1)]
        self.assertEqual(self.in_group(3, place, nodes=2), expected)

    def test_the_daemon_numbers_ranks_that_give_only_a_size(self):
        groups = self.pool.map(lambda _: self.client.join(size=3), range(3))
        self.assertEqual(sorted(group.rank for group in groups), [0, 1, 2])

    def test_values_of_any_size_travel(self):
        def run(group):
            mine = b"x" * group.rank
            group.barrier()
            root_says = group.broadcast("hello" if group.rank == 1 else None, root=1)
            return root_says, group.all_gather(mine), group.gather(mine, root=2)

        every = [b"", b"x", b"xx"]
        expected = [(b"hello", every, None), (b"hello", every, None), (b"hello", every, every)]
        self.assertEqual(self.in_group(3, run), expected)

    def test_a_split_orders_by_key(self):
        def run(group):
            part = group.split(None if group.rank == 1 else 7, key=-group.rank)
            return part and (part.rank, part.old_ranks)

        self.assertEqual(self.in_group(3, run), [(1, [2, 0]), None, (0, [2, 0])])

    def test_a_timeout_has_the_missing_ranks(self):
        with self.assertRaises(rdzv.Timeout) as raised:
            self.client.join(rank=1, size=4, timeout=0.01)
        self.assertEqual((raised.exception.group, raised.exception.ranks), ("world", [0, 2, 3]))

    def test_a_bad_value_fails_the_round_everywhere_and_no_other(self):
        def run(group):
            with self.assertRaisesRegex(rdzv.InvalidArgument, "must be str or bytes, not dict"):
                group.all_gather({} if group.rank == 1 else b"fine")
            with self.assertRaisesRegex(rdzv.InvalidArgument, "memory is 'gpu'"):
                rdzv.Communicator(group, memory="gpu" if group.rank == 0 else "host")
            return group.all_gather(str(group.rank))

        self.assertEqual(self.in_group(2, run), [[b"0", b"1"]] * 2)

    def test_a_value_past_the_daemons_limit_hangs_nobody(self):
        def run(group):
            with self.assertRaisesRegex(rdzv.Error, "max-value"):
                group.all_gather(bytes(1 + 100 * group.rank))
            return group.all_gather(b"")

        with rdzv.Server(max_value=100) as self.server:
            self.assertEqual(self.in_group(2, run), [[b"", b""]] * 2)


class Failures(Case):
    def join_beside(self, code):
        """Join as rank 1 of 2, with a program as rank 0."""
        program = self.start_python(code, RANK="0", WORLD_SIZE="2")
        return program, self.client.join(rank=1, size=2)

    def test_survivors_name_a_killed_rank_and_shrink(self):
        program, world = self.join_beside("world = rdzv.Client().join(); signal.pause()")
        program.popen.kill()
        with self.assertRaises(rdzv.PeerLost) as raised:
            self.client.get("never", group=world)
        lost = raised.exception
        self.assertEqual(
            (lost.ranks, lost.pid, lost.host), ([0], program.popen.pid, socket.gethostname())
        )
        self.assertRaises(rdzv.PeerLost, world.raise_for_status)
        survivors = world.shrink()
        self.assertEqual((survivors.rank, survivors.size, survivors.old_ranks), (0, 1, [1]))

    def test_the_others_are_told_a_ranks_exception(self):
        for code in (
            "with rdzv.Client() as client, client.join(): raise ValueError('bad batch')",
            "world = rdzv.Client().join(); raise ValueError('bad batch')",
        ):
            program, world = self.join_beside(code)
            with world, self.assertRaises(rdzv.PeerLost) as raised:
                self.client.get("never", group=world)
            self.assertIn("ValueError: bad batch", raised.exception.reason)
            self.assertEqual(raised.exception.world_rank, raised.exception.ranks[0])
            program.finish(1)

    def test_so_are_the_ranks_in_a_collective(self):
        def run(group):
            try:
                with rdzv.Communicator(group) as comm:
                    ready.wait()
                    if comm.rank == 0:
                        raise OSError("no data")
                    comm.barrier()
            except (OSError, rdzv.PeerLost) as error:
                return error

        ready = threading.Barrier(2, timeout=HANG_SECONDS)
        lost = self.in_group(2, run)[1]
        self.assertEqual((lost.ranks, lost.reason), ([0], "OSError: no data"))

    def test_a_program_that_ends_normally_leaves(self):
        for code in "world = rdzv.Client().join()", "with rdzv.Client().join(): sys.exit()":
            program, world = self.join_beside(code)
            self.assertEqual(program.finish(), "")
            with world, self.assertRaisesRegex(rdzv.PeerLost, "has left"):
                world.barrier()

    def test_an_abort_has_its_reason(self):
        def run(group):
            if group.rank == 0:
                group.abort("no\0data")
            with self.assertRaises(rdzv.Aborted) as raised:
                group.barrier()
            return raised.exception.ranks, "data" in raised.exception.reason

        self.assertEqual(self.in_group(2, run), [([0], True)] * 2)

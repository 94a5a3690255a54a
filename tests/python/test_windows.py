# SPDX-License-Identifier: MIT
"""Windows of host memory, and the arrays that outlive them."""

from pathlib import Path

import rdzv
from fixture import Case, need


def is_mapped(address):
    ranges = (
        line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines()
    )
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


class Windows(Case):
    def test_collectives_and_peers_read_a_window(self):
        def run(comm):
            with comm.window(2 + comm.rank) as window:
                window.buffer[:2] = bytes([comm.rank, comm.rank + 10])
                comm.all_to_all(window.buffer[:2], recv := bytearray(2))
                return list(recv), window.peer(1 - comm.rank).nbytes, window.peer(1)[1]

        self.assertEqual(self.in_comm(2, run), [([0, 1], 3, 11), ([10, 11], 2, 11)])

    def test_frameworks_use_the_memory_itself(self):
        numpy, torch = need("numpy"), need("torch")

        def run(comm):
            window = comm.window(8)
            as_array = numpy.frombuffer(window.buffer, "f4")
            as_tensor = torch.frombuffer(window.buffer, dtype=torch.float32)
            self.assertEqual({as_array.ctypes.data, as_tensor.data_ptr()}, {window.address})
            as_array[:] = 1, comm.rank
            comm.all_reduce(as_tensor)
            return as_tensor

        self.assertEqual([tensor.tolist() for tensor in self.in_comm(2, run)], [[2, 1]] * 2)

    def test_an_array_outlives_its_window_and_leaves_the_next_alone(self):
        def run(comm):
            with comm.window(3) as first:
                old, old_peer = first.buffer, first.peer(0) if comm.rank == 1 else None
                old[:] = b"old"
            with comm.window(3) as second:
                second.buffer[:] = b"new"
                comm.barrier()
                seen = bytes(old), old_peer and bytes(old_peer)
                old[:] = b"bad"
                return *seen, bytes(second.buffer)

        expected = [(b"old", None, b"new"), (b"old", b"old", b"new")]
        self.assertEqual(self.in_comm(2, run), expected)

    def test_an_array_is_private_once_its_communicator_has_ended(self):
        def run(comm):
            window = comm.window(1)
            window.buffer[0] = 7
            comm.barrier()
            return window.peer(0)

        own, of_peer = self.in_comm(2, run)
        of_peer[0] = 99
        self.assertEqual(own[0], 7)

    def test_the_last_array_releases_the_memory(self):
        for ends_first in "window", "comm", "client":
            client = self.new_client()
            comm = rdzv.Communicator(client.join(ends_first, size=1))
            window = comm.window(1 << 20)
            view = window.buffer
            view[-1] = 7
            {"window": window, "comm": comm, "client": client}[ends_first].close()
            self.assertTrue(window.closed)
            self.assertRaisesRegex(ValueError, "window is closed", getattr, window, "buffer")
            self.assertEqual(view[-1], 7)
            del view
            self.assertFalse(is_mapped(window.address), ends_first)

    def test_a_window_that_cannot_be_closed_yet_stays_usable(self):
        def run(comm):
            window = comm.window(1)
            request = comm.irecv(window.buffer, 0)
            self.assertRaisesRegex(ValueError, "pending request", window.close)
            comm.isend(b"x", 0).wait()
            request.wait()
            view = window.buffer
            window.close()
            return bytes(view)

        self.assertEqual(self.in_comm(1, run), [b"x"])

    def test_an_empty_window(self):
        self.assertEqual(self.in_comm(2, lambda comm: len(comm.window(comm.rank).buffer)), [0, 1])

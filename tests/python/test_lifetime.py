# SPDX-License-Identifier: MIT
"""Signals, threads, fork(), and the ways in which a handle ends."""

import gc
import os
import pickle
import signal

import rdzv
from fixture import Case, wait_until


class Signals(Case):
    def test_ctrl_c_ends_the_main_threads_call_and_no_other(self):
        program = self.start_python("""
            from concurrent.futures import ThreadPoolExecutor
            client = rdzv.Client()
            other = ThreadPoolExecutor().submit(client.get, "for-the-thread", wait=True)
            try:
                client.get("for-main", wait=True)
            except KeyboardInterrupt:
                client.set("for-the-thread", "unharmed")
            print(other.result())
        """)
        self.wait_for_report("for-the-thread")
        self.wait_for_report("for-main")
        program.popen.send_signal(signal.SIGINT)
        self.assertEqual(program.finish(), "b'unharmed'\n")

    def test_ctrl_c_in_a_collective_is_reported_to_the_other_ranks(self):
        program = self.start_python("""
            with rdzv.Client() as client, rdzv.Communicator(client.join(rank=0, size=2)) as comm:
                comm.barrier()
        """)
        comm = rdzv.Communicator(self.client.join(rank=1, size=2))
        self.wait_for_report("in barrier")
        program.popen.send_signal(signal.SIGINT)
        self.assertIn("KeyboardInterrupt", program.finish(-signal.SIGINT))
        self.assertRaisesRegex(rdzv.Error, "cancelled.*rank 0|rank 0.*cancelled", comm.barrier)

    def test_ctrl_c_among_the_argument_checks_pairs_no_call_with_another(self):
        class Interrupted:
            def __index__(self):
                raise KeyboardInterrupt

        def run(group):
            comm, root = rdzv.Communicator(group), Interrupted() if group.rank == 0 else 0
            group.barrier()
            with self.assertRaises(rdzv.InvalidArgument if group.rank else KeyboardInterrupt):
                group.broadcast(b"first", root)
            self.assertEqual(group.broadcast(b"second"), b"second")
            with self.assertRaises(rdzv.Aborted if group.rank else KeyboardInterrupt):
                comm.broadcast(bytearray(1), root)
            self.assertRaisesRegex(rdzv.Aborted, "KeyboardInterrupt", comm.barrier)

        self.in_group(2, run)

    def test_a_handler_runs_during_a_call_and_may_use_the_client(self):
        program = self.start_python("""
            client = rdzv.Client()
            signal.signal(signal.SIGTERM, lambda *_: client.set("first", "from the handler"))
            signal.signal(signal.SIGUSR1, lambda *_: client.close())
            print(client.get("first", wait=True))
            try:
                client.get("second", wait=True)
            except rdzv.Cancelled:
                print("closed")
        """)
        self.wait_for_report("first")
        program.popen.terminate()
        self.wait_for_report("second")
        program.popen.send_signal(signal.SIGUSR1)
        self.assertEqual(program.finish(), "b'from the handler'\nclosed\n")


class Handles(Case):
    def test_closing_a_client_cancels_its_calls_and_closes_what_it_made(self):
        client = self.new_client()
        group = client.join(size=1)
        comm = rdzv.Communicator(group)
        waiting = self.pool.submit(client.get, "never", wait=True)
        self.wait_for_report("never")
        client.close()
        self.assertIsInstance(waiting.exception(), rdzv.Cancelled)
        for name, call in (
            ("client", client.connect),
            ("group", group.barrier),
            ("or", comm.barrier),
        ):
            self.assertRaisesRegex(rdzv.InvalidArgument, f"{name} is closed", call)
        self.assertTrue(comm.closed)
        comm.close()

    def test_a_closed_communicator_hangs_no_other_rank(self):
        def run(comm):
            if comm.rank == 0:
                comm.close()
            with self.assertRaises(rdzv.Error) as raised:
                comm.barrier()
            return type(raised.exception), raised.exception.ranks

        self.assertEqual(self.in_comm(2, run), [(rdzv.InvalidArgument, []), (rdzv.PeerLost, [0])])

    def test_two_threads_cannot_drive_one_group(self):
        first, second = self.pool.map(lambda rank: self.client.join(rank=rank, size=2), (0, 1))
        waiting = self.pool.submit(first.barrier)
        self.wait_for_report("barrier")
        self.assertRaisesRegex(rdzv.InvalidArgument, "one thread at a time", first.barrier)
        second.barrier()
        waiting.result()

    def test_a_communicator_keeps_its_client_and_releases_it_when_collected(self):
        def threads():
            return len(os.listdir("/proc/self/task"))

        gc.collect()
        before = threads()
        comm = rdzv.Communicator(rdzv.Client(self.server.endpoint).join(size=1))
        comm.barrier()
        self.assertEqual(threads(), before + 1)
        del comm
        wait_until(lambda: threads() <= before)

    def test_a_server_outlives_the_clients_of_its_process_unless_it_is_closed(self):
        server = rdzv.Server()
        client = rdzv.Client(server.endpoint)
        del server
        client.set("k", "v")

        # Waiting for a daemon that is known to be gone would end in Unreachable.
        with self.client.join(size=1) as world, rdzv.Communicator(world):
            self.server.close()

    def test_a_forked_child_is_refused_and_harms_nothing(self):
        program = self.start_python("""
            import warnings
            warnings.simplefilter("ignore")
            with rdzv.Client() as client, client.join(size=1) as world:
                comm = rdzv.Communicator(world)
                window = comm.window(1)
                if os.fork() == 0:
                    for call in client.connect, world.barrier, comm.barrier, lambda: window.buffer:
                        try:
                            call()
                        except rdzv.InvalidArgument as error:
                            print("fork()" in str(error))
                    rdzv.Client().set("child", "was here")
                    sys.exit()
                print(os.wait()[1])
                world.barrier(), comm.barrier()
                print(client.get("child"))
        """)
        self.assertEqual(program.finish(), "True\n" * 4 + "0\nb'was here'\n")

    def test_a_daemon_thread_in_a_call_does_not_disturb_the_exit(self):
        program = self.start_python("""
            import threading
            client = rdzv.Client()
            threading.Thread(target=client.wait, args=["never"], daemon=True).start()
            client.wait("go")
        """)
        self.wait_for_report("never")
        self.client.set("go", "")
        self.assertEqual(program.finish(), "")

    def test_a_handle_cannot_be_pickled(self):
        self.assertRaisesRegex(TypeError, "each process", pickle.dumps, self.client)

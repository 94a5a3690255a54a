# SPDX-License-Identifier: MIT
"""The CUDA calls. test_cuda.py runs these in a process that finds the GPU test double."""

import contextlib
import threading
import time
import unittest
import weakref

import driver
import operations
import rdzv
from driver import DLPackArray, InterfaceArray, Stream
from fixture import HANG_SECONDS, Case


def is_allocated(address):
    base, size = driver.c.c_uint64(), driver.c.c_size_t()
    arguments = driver.c.byref(base), driver.c.byref(size), driver.c.c_uint64(address)
    return driver.cuda.cuMemGetAddressRange_v2(*arguments) == 0


class OnGpus(Case):
    def on_gpus(self, function, size=2, **options):
        def run(group):
            driver.use_gpu(group.rank)
            with rdzv.Communicator(group, memory="cuda", **options) as comm:
                return function(comm)

        return self.in_group(size, run)

    def test_every_collective_by_either_protocol(self):
        def run(comm):
            operations.check_all(comm, DLPackArray, DLPackArray.tolist, Stream())
            comm.transport = "nccl"
            operations.check_all(comm, InterfaceArray, InterfaceArray.tolist)

        self.on_gpus(run, size=3, transport="memcpy")

    def test_without_a_stream_a_call_waits(self):
        def run(comm):
            send, recv = DLPackArray([comm.rank] * 2), DLPackArray([9, 9])
            alive = weakref.ref(send)
            comm.all_to_all(send, recv)
            del send
            return alive(), recv.tolist(), recv.asked_for_stream, comm.last_transport

        self.assertEqual(self.on_gpus(run, transport="memcpy"), [(None, [0, 1], 1, "memcpy")] * 2)

    def test_buffers_are_kept_until_the_gpu_has_passed_their_call(self):
        def run(comm):
            stream, recv, sent = Stream(), DLPackArray([9, 9]), []

            def enqueue():
                send = InterfaceArray([comm.rank] * 2)
                sent.append(weakref.ref(send))
                comm.all_to_all(send, recv, stream=stream)

            unblock = stream.block()
            for _ in range(3):
                enqueue()
            kept = [alive() is not None for alive in sent]
            unblock()

            # A program that synchronises by itself, and never calls wait(), leaks nothing.
            for _ in range(3):
                driver.call("cuStreamSynchronize", stream.handle)
                enqueue()
            released = [alive() is None for alive in sent[:3]]
            comm.wait(stream)
            return kept + released, sent[-1](), recv.asked_for_stream == stream.handle

        self.assertEqual(self.on_gpus(run, transport="memcpy"), [([True] * 6, None, True)] * 2)

    def test_a_producers_stream_is_waited_for(self):
        def run(comm):
            producer, source = Stream(), InterfaceArray([5])
            result = InterfaceArray([0], stream=producer.handle)
            threading.Timer(0.1, producer.block()).start()
            driver.call("cuMemcpyDtoDAsync_v2", result.address, source.address, 4, producer.handle)
            comm.all_reduce(result)
            return result.tolist()

        self.assertEqual(self.on_gpus(run), [[10]] * 2)

    def test_a_registered_buffer_lives_as_long_as_its_window(self):
        def run(comm):
            recv = InterfaceArray([9, 9])
            with comm.register(InterfaceArray([comm.rank, comm.rank + 10])) as window:
                comm.all_to_all(window.buffer, recv)
                peer = driver.read(window.peer_address(1)[0], 2)
                alive = weakref.ref(window.buffer)
            return recv.tolist(), peer, alive()

        expected = [([0, 1], [1, 11], None), ([10, 11], [1, 11], None)]
        self.assertEqual(self.on_gpus(run, transport="memcpy"), expected)

    def test_an_array_outlives_its_window(self):
        def run(comm):
            windows = comm.window(4), comm.window(4)
            buffers = [window.buffer for window in windows]
            for window, buffer in zip(windows, buffers, strict=True):
                driver.write(window.address, [comm.rank + 1])
                comm.broadcast(buffer, root=1)
            windows[0].close()
            comm.close()
            contents = [driver.read(window.address, 1) for window in windows]
            del buffer, buffers
            return contents, [is_allocated(window.address) for window in windows]

        self.assertEqual(self.on_gpus(run), [([[2], [2]], [False, False])] * 2)

    def test_an_exception_leaks_nothing_though_the_other_rank_is_slow_to_close(self):
        def run(group):
            driver.use_gpu(group.rank)
            with contextlib.suppress(OSError), rdzv.Communicator(group, memory="cuda") as comm:
                alive = weakref.ref(comm.register(InterfaceArray([1])).buffer)
                group.barrier()
                time.sleep(0.3 * group.rank)
                raise OSError
            return alive()

        self.assertEqual(self.in_group(2, run), [None, None])

    def test_bad_buffers_are_refused_on_every_rank(self):
        def run(comm):
            driver.use_gpu(2)
            elsewhere = InterfaceArray([1])
            driver.use_gpu(comm.rank)
            for text, bad in {
                "send is in host memory": bytearray(4),
                "not contiguous": InterfaceArray([1] * 4, shape=(2,), strides=(8,)),
                "read-only": InterfaceArray([1], data=(elsewhere.address, True)),
                "complex64 cannot be reduced": InterfaceArray([1, 1], shape=(1,), typestr="<c8"),
                "is on GPU 2": elsewhere,
            }.items():
                with self.assertRaisesRegex(rdzv.InvalidArgument, text):
                    comm.all_reduce(bad if comm.rank == 0 else InterfaceArray([1]))
            comm.all_reduce(result := InterfaceArray([1]))
            return result.tolist()

        self.assertEqual(self.on_gpus(run), [[2]] * 2)

    def test_a_device_need_not_be_current(self):
        def run(group):
            with self.assertRaisesRegex(rdzv.InvalidArgument, "device is 99"):
                rdzv.Communicator(group, memory="cuda", device=99 * group.rank)
            with rdzv.Communicator(group, memory="cuda", device=group.rank + 2) as comm:
                driver.use_gpu(group.rank + 2)
                comm.all_reduce(result := InterfaceArray([1]))
                return result.tolist()

        self.assertEqual(self.in_group(2, run), [[2]] * 2)

    def test_the_callback_hears_of_a_failure(self):
        ready = threading.Barrier(2, timeout=HANG_SECONDS)

        def run(comm):
            heard, called = [], threading.Event()

            def callback(error):
                heard.append(error)
                self.assertRaisesRegex(rdzv.InvalidArgument, "cannot close", comm.close)
                called.set()

            comm.on_failure(callback)
            ready.wait()
            if comm.rank == 1:
                return comm.abort("enough")
            self.assertTrue(called.wait(HANG_SECONDS))
            return type(heard[0]), heard[0].ranks, "enough" in str(heard[0])

        self.assertEqual(self.on_gpus(run)[0], (rdzv.Aborted, [1], True))

    def test_all_ranks_get_one_fresh_nccl_id(self):
        ids = self.in_group(2, lambda group: (group.nccl_unique_id(), group.nccl_unique_id()))
        self.assertEqual(ids[0], ids[1])
        self.assertEqual((len(ids[0][0]), len(set(ids[0]))), (128, 2))


if __name__ == "__main__":
    unittest.main()

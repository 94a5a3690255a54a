# SPDX-License-Identifier: MIT
"""Collectives and messages on host memory, with each kind of buffer."""

import gc
import weakref
from array import array

import operations
import rdzv
from fixture import Case, need


class Results(Case):
    def check_all(self, make, read=lambda buffer: buffer.tolist(), size=3, nodes=1):
        self.in_comm(size, lambda comm: operations.check_all(comm, make, read), nodes)

    def test_the_standard_librarys_buffers(self):
        self.check_all(bytearray, list)
        self.check_all(lambda values: array("d", values), size=1)

    def test_numpy_arrays_of_each_type(self):
        numpy = need("numpy")
        for dtype in "i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8":
            with self.subTest(dtype):
                self.check_all(lambda values, dtype=dtype: numpy.array(values, dtype))

    def test_pytorch_tensors_and_parameters(self):
        torch = need("torch")
        self.check_all(lambda values: torch.tensor([0, *values], dtype=torch.int64)[1:])
        self.check_all(lambda values: torch.tensor(values, dtype=torch.bfloat16).requires_grad_())

    def test_a_call_leaves_no_cycle_that_holds_the_callers_variables(self):
        torch = need("torch")

        def step(comm):
            activations = torch.ones(1)
            comm.all_reduce(torch.ones(1))
            return weakref.ref(activations)

        gc.disable()
        self.addCleanup(gc.enable)
        self.assertEqual(self.in_comm(1, lambda comm: step(comm)()), [None])

    def test_across_nodes(self):
        try:
            self.check_all(lambda values: array("f", values), nodes=2)
        except rdzv.Unsupported as error:
            self.skipTest(str(error))

    def test_counts_and_offsets_are_rows(self):
        numpy = need("numpy")

        def run(comm):
            send, recv = numpy.arange(6).reshape(3, 2) + 10 * comm.rank, numpy.zeros((4, 2), int)
            counts = numpy.array([comm.rank + 1] * 2)
            comm.all_to_allv(send, [1, 2], recv, counts, send_offsets=[2, 0], recv_offsets=[2, 0])
            return recv.ravel().tolist()

        expected = [[14, 15, 0, 0, 4, 5, 0, 0], [10, 11, 12, 13, 0, 1, 2, 3]]
        self.assertEqual(self.in_comm(2, run), expected)

    def test_types_that_cannot_be_reduced_can_be_moved(self):
        numpy = need("numpy")

        def run(comm):
            for dtype in "?", "c8", ">f4", "i2", [("Offset", "i4")]:
                comm.all_gather(numpy.array(comm.rank, dtype), every := numpy.ones(2, dtype))
                self.assertEqual(every.tolist(), [numpy.array(r, dtype).tolist() for r in (0, 1)])

        self.in_comm(2, run)

    def test_a_split_is_a_communicator_of_its_own(self):
        def run(comm):
            part = comm.split(None if comm.rank == 0 else 1, -comm.rank)
            if part is None:
                return None
            with part:
                part.all_gather(bytes([comm.rank]), ranks := bytearray(2))
                return list(ranks), part.last_transport

        self.assertEqual(self.in_comm(3, run), [None, ([2, 1], "memcpy"), ([2, 1], "memcpy")])


class Messages(Case):
    def test_tags_match_and_sizes_are_reported(self):
        def run(comm):
            if comm.rank == 0:
                sends = comm.isend(b"one", 1, tag=1), comm.isend(b"three", 1, tag=-3)
                return [send.wait() for send in sends]
            buffers = {-3: bytearray(8), 1: bytearray(3)}
            request = comm.irecv_grouped(buffers, 0)
            return request.wait(), request.sizes, request.test(), bytes(buffers[-3][:5])

        self.assertEqual(self.in_comm(2, run), [[3, 5], (8, [5, 3], True, b"three")])

    def test_a_failed_request_stays_failed(self):
        def run(comm):
            requests = comm.isend(b"long", 0), comm.irecv(bytearray(2), 0)
            for request in requests * 2:
                self.assertRaises(rdzv.TooLong, request.wait)

        self.in_comm(1, run)

    def test_a_pending_request_keeps_its_buffer(self):
        def run(comm):
            buffer = array("b", [0])
            alive = weakref.ref(buffer)
            request = comm.irecv(buffer, 0)
            self.assertRaises(rdzv.Timeout, request.wait, timeout=0)
            self.assertRaises(BufferError, buffer.append, 1)
            del buffer, request
            gc.collect()
            comm.isend(b"\7", 0).wait()
            self.assertEqual(alive().tolist(), [7])
            comm.close()
            self.assertIsNone(alive())

        self.in_comm(1, run)

    def test_a_posted_tensor_cannot_be_resized(self):
        torch, _ = need("torch"), need("numpy")

        def run(comm):
            request = comm.irecv(tensor := torch.zeros(2, dtype=torch.bfloat16), 0)
            self.assertRaisesRegex(RuntimeError, "not resizable", tensor.resize_, 1000)
            comm.isend(torch.ones(2, dtype=torch.bfloat16), 0).wait()
            return request.wait()

        self.assertEqual(self.in_comm(1, run), [4])

    def test_a_finished_request_lets_go_of_its_buffer(self):
        def run(comm):
            request = comm.irecv(buffer := bytearray(1), 0)
            comm.isend(b"a", 0).wait()
            request.wait()
            buffer.extend(b"b")
            return buffer

        self.assertEqual(self.in_comm(1, run), [b"ab"])


class BadBuffers(Case):
    def check_refused(self, cases, good=lambda: array("f", [1] * 4)):
        """Rank 0 alone makes each mistake. Both ranks hear of it, and then they carry on."""

        def run(comm):
            for kind, text, mistake in cases:
                expected = kind if comm.rank == 0 else rdzv.InvalidArgument
                with self.assertRaisesRegex(expected, text):
                    mistake(comm) if comm.rank == 0 else comm.all_reduce(good())
            comm.all_reduce(result := good())
            return result.tolist()

        self.assertEqual(self.in_comm(2, run), [[2] * 4] * 2)

    def test_buffers_of_the_standard_library(self):
        floats, ints = array("f", [0] * 4), array("i", [0] * 4)
        on_gpu = type("OnGpu", (), {"__cuda_array_interface__": {}})()
        self.check_refused(
            [
                (
                    ValueError,
                    "send is not contiguous",
                    lambda c: c.all_reduce(memoryview(ints)[::2]),
                ),
                (ValueError, "send is read-only", lambda c: c.all_reduce(b"1234")),
                (ValueError, "recv is read-only", lambda c: c.all_to_all(bytearray(2), b"12")),
                (ValueError, "recv has the wrong size", lambda c: c.all_gather(floats, floats[:])),
                (ValueError, "divided among 2", lambda c: c.all_to_all(ints[:3], ints[:3])),
                (
                    ValueError,
                    "rank 1 ends at 5",
                    lambda c: c.all_to_allv(ints, [1, 4], ints, [0, 0]),
                ),
                (ValueError, "3 entries for 2", lambda c: c.permute(ints, ints[:], [0, 1, 2])),
                (TypeError, "holds int32, but send", lambda c: c.all_reduce(floats, ints)),
                (TypeError, "int16 cannot be reduced", lambda c: c.all_reduce(array("h", [0]))),
                (TypeError, "or a buffer, not list", lambda c: c.all_reduce([1.0])),
                (ValueError, "send is on a GPU", lambda c: c.all_reduce(on_gpu)),
                (ValueError, "op is 'mean'", lambda c: c.all_reduce(floats, op="mean")),
                (ValueError, "root is 2", lambda c: c.broadcast(floats, 2)),
                (ValueError, "a stream needs", lambda c: c.barrier(stream=0)),
                (ValueError, "overlap", lambda c: c.all_to_all(floats, floats)),
                (TypeError, "missing 1 required", lambda c: c.all_gather(floats)),
                (ValueError, "nbytes is -1", lambda c: c.window(-1)),
                (rdzv.Unsupported, "use window", lambda c: c.register(floats)),
            ]
        )

    def test_numpy_arrays(self):
        numpy = need("numpy")
        square, objects = numpy.ones((2, 2), "f4"), numpy.array([{}])
        self.check_refused(
            [
                (ValueError, "not contiguous", lambda c: c.all_reduce(square.T)),
                (ValueError, "read-only", lambda c: c.all_reduce(numpy.frombuffer(b"1234", "f4"))),
                (TypeError, "Python objects", lambda c: c.broadcast(objects)),
                (TypeError, "'>f' cannot be reduced", lambda c: c.all_reduce(square.astype(">f4"))),
                (ValueError, "cannot be used", lambda c: c.broadcast(numpy.zeros(1, "M8[s]"))),
            ]
        )

    def test_pytorch_tensors(self):
        torch = need("torch")
        square, freed = torch.ones(2, 2), torch.ones(8)[4:]
        freed.untyped_storage().resize_(0)
        negated = torch.tensor([2j]).conj().imag
        self.check_refused(
            [
                (ValueError, "not contiguous", lambda c: c.all_reduce(square.t())),
                (ValueError, "not contiguous", lambda c: c.all_reduce(torch.ones(1).expand(4))),
                (ValueError, "has been freed", lambda c: c.all_reduce(freed)),
                (ValueError, "resolve_neg", lambda c: c.all_reduce(negated)),
                (TypeError, "bool cannot be reduced", lambda c: c.all_reduce(square.bool())),
                (ValueError, "cannot be used", lambda c: c.all_reduce(square.to_sparse())),
                (ValueError, "cannot be used", lambda c: c.all_reduce(square.to("meta"))),
            ]
        )

    def test_ranks_that_disagree_are_both_told(self):
        def run(comm):
            with self.assertRaisesRegex(rdzv.Conflict, "disagree on the type"):
                comm.all_reduce(array("fi"[comm.rank], [0]))

        self.in_comm(2, run)

    def test_a_buffer_cannot_be_resized_during_a_call(self):
        buffer = bytearray(1)

        def run(comm):
            if comm.rank == 0:
                return comm.broadcast(buffer, root=1)
            self.wait_for_report("in broadcast")
            self.assertRaises(BufferError, buffer.extend, bytes(1000))
            return comm.broadcast(b"!", root=1)

        self.in_comm(2, run)
        buffer.extend(b"?")
        self.assertEqual(buffer, b"!?")

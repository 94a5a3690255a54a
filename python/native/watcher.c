/* SPDX-License-Identifier: MIT */
/* The reporter, as rdzv/torch/_watcher.py sees it. */
#include <stdint.h>
#include <unistd.h>

#include "common/clock.h"
#include "python/native/call.h"
#include "python/native/errors.h"
#include "python/native/reporter.h"

static const char capsule_name[] = "rdzv.reporter";

/* A forked child has the reporter's memory, perhaps locked, and not its thread. */
static bool is_inherited(PyObject *capsule)
{
    return (intptr_t)PyCapsule_GetContext(capsule) != getpid();
}

static void release(PyObject *capsule)
{
    if (!is_inherited(capsule))
        reporter_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static int to_reporter(PyObject *object, void *out)
{
    struct reporter *reporter = PyCapsule_GetPointer(object, capsule_name);

    if (reporter && is_inherited(object))
        return raise_message(RDZV_ERR_INVALID, "a reporter does not survive fork()") != NULL;
    *(struct reporter **)out = reporter;
    return reporter != NULL;
}

/* Bytes, cut to what a report may hold. */
static int to_text(PyObject *object, void *out)
{
    struct rdzv_bytes *text = out;

    if (!to_bytes(object, text))
        return false;
    text->size = MIN(text->size, RDZV_REPORT_TEXT_MAX);
    return true;
}

static uint64_t time_before(unsigned long long age_ms)
{
    uint64_t now = rdzv_now_ms();

    return now - MIN(now, age_ms);
}

FUNCTION(watcher_start)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct reporter *reporter;
    const char *world;
    unsigned rank;

    if (!PyArg_ParseTuple(arguments, "zzzyI", &options.endpoint, &options.job, &options.relay,
                          &world, &rank))
        return NULL;

    /* With the GIL, which keeps other threads from changing the environment meanwhile. */
    enum rdzv_status status = reporter_start(&options, world, rank, &reporter);
    if (status != RDZV_OK)
        return raise_status(status);

    PyObject *capsule = PyCapsule_New(reporter, capsule_name, release);
    if (capsule) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        PyCapsule_SetContext(capsule, (void *)(intptr_t)getpid());
    else
        reporter_free(reporter);
    return capsule;
}

FUNCTION(watcher_await)
{
    struct reporter *reporter;
    unsigned long long timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&K", to_reporter, &reporter, &timeout_ms))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    enum request request = reporter_await(reporter, timeout_ms);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(request);
}

FUNCTION(watcher_note_idle)
{
    struct reporter *reporter;
    unsigned long long idle_ms;

    if (!PyArg_ParseTuple(arguments, "O&K", to_reporter, &reporter, &idle_ms))
        return NULL;
    reporter_note_progress(reporter, time_before(idle_ms));
    return Py_NewRef(Py_None);
}

static bool encode_runs(PyObject *runs, struct rdzv_buffer *out)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(runs); i++) {
        struct rdzv_rank_run run;

        if (!PyArg_ParseTuple(PyTuple_GetItem(runs, i), "IiI", &run.first, &run.stride, &run.count))
            return false;
        rdzv_rank_run_encode(out, &run);
    }
    return !out->failed || PyErr_NoMemory();
}

static bool encode_call(PyObject *tuple, struct rdzv_buffer *out)
{
    struct rdzv_call_report call;
    struct rdzv_buffer members = {0};
    unsigned long long entered, finished, waited_ms;
    PyObject *runs;
    bool is_valid = PyArg_ParseTuple(tuple, "O&O&O!IIIKKKO&O&", to_text, &call.group, to_text,
                                     &call.name, &PyTuple_Type, &runs, &call.rank, &call.peer,
                                     &call.flags, &entered, &finished, &waited_ms, to_text,
                                     &call.operation, to_text, &call.arguments) &&
                    encode_runs(runs, &members);

    if (is_valid) {
        call.members = rdzv_mem(members.data, members.size);
        call.entered = entered;
        call.finished = finished;
        call.waited_ms = waited_ms;
        rdzv_call_report_encode(out, &call);
    }
    rdzv_buffer_free(&members);
    return is_valid;
}

static bool encode_frame(PyObject *tuple, struct rdzv_buffer *out)
{
    struct rdzv_frame frame = {0};

    if (!PyArg_ParseTuple(tuple, "O&O&I", to_text, &frame.file, to_text, &frame.function,
                          &frame.line))
        return false;
    rdzv_frame_encode(out, &frame);
    return true;
}

/* Encodes as many of the first items as fit in @p size_max bytes. */
static bool encode_items(PyObject *items, bool (*encode)(PyObject *, struct rdzv_buffer *),
                         size_t size_max, struct rdzv_buffer *out, uint32_t *count)
{
    for (; *count < MIN(PyTuple_Size(items), RDZV_REPORT_CALLS_MAX); ++*count) {
        size_t size = out->size;

        if (!encode(PyTuple_GetItem(items, *count), out))
            return false;
        if (out->size > size_max) {
            out->size = size;
            break;
        }
    }
    return !out->failed || PyErr_NoMemory();
}

FUNCTION(watcher_publish)
{
    struct reporter *reporter;
    struct reading reading = {0};
    struct rdzv_bytes note;
    unsigned long long stale_ms;
    PyObject *calls, *frames;

    if (!PyArg_ParseTuple(arguments, "O&IO&KO!O!", to_reporter, &reporter, &reading.flags, to_text,
                          &note, &stale_ms, &PyTuple_Type, &calls, &PyTuple_Type, &frames))
        return NULL;
    if (!encode_items(calls, encode_call, RDZV_REPORT_MAX - 2 * RDZV_REPORT_STACK_MAX,
                      &reading.calls, &reading.call_count) ||
        !encode_items(frames, encode_frame, RDZV_REPORT_STACK_MAX, &reading.stack,
                      &reading.frame_count)) {
        reading_free(&reading);
        return NULL;
    }
    memcpy(reading.note, note.data, note.size);
    reading.read_at_ms = time_before(stale_ms);
    reporter_publish(reporter, &reading);
    return Py_NewRef(Py_None);
}

FUNCTION(watcher_stop)
{
    struct reporter *reporter;

    if (!PyArg_ParseTuple(arguments, "O&", to_reporter, &reporter))
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    reporter_stop(reporter);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

PyMethodDef watcher_functions[] = {
    EXPORT(watcher_start),   EXPORT(watcher_await), EXPORT(watcher_note_idle),
    EXPORT(watcher_publish), EXPORT(watcher_stop),  {0},
};

/* SPDX-License-Identifier: MIT */
/* Stream capture. A graph is a list of work with its values frozen, which a launch submits. */
#include "tests/gpu/double/cuda/driver.h"

#include <stdlib.h>

struct node {
    STAILQ_ENTRY(node) link;
    struct work *work;
};

struct CUgraph_st {
    struct object object;
    STAILQ_HEAD(, node) nodes;
};

struct CUgraphExec_st {
    struct CUgraph_st graph;
};

/* The streams whose capture forbids unsafe calls: on this thread, and on every thread. */
static _Thread_local CUstream strict_capture;
static CUstream global_capture;

static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUgraph graph_new(void)
{
    CUgraph graph = object_new(sizeof(*graph), context_current());

    STAILQ_INIT(&graph->nodes);
    return graph;
}

void graph_append(CUgraph graph, struct work *work)
{
    struct node *node = double_allocate(sizeof(*node));

    node->work = work;
    STAILQ_INSERT_TAIL(&graph->nodes, node, link);
}

static void graph_destroy(CUgraph graph)
{
    object_check(graph, "graph");
    for (struct node *node = STAILQ_FIRST(&graph->nodes), *next; node; node = next) {
        next = STAILQ_NEXT(node, link);
        work_release(node->work);
        free(node);
    }
    graph->object.dead = true;
}

CUresult capture_forbid(CUstream stream)
{
    CUstream victim = stream && stream->capture ? stream : NULL;

    if (!victim && thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        victim = strict_capture;
    if (!victim && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
        victim = global_capture;
    if (!victim)
        return CUDA_SUCCESS;
    victim->capture_invalid = true;
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status != CUDA_SUCCESS)
        return status;
    if (*mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;

    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS)
        return status;
    if (stream == context_current()->legacy_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = graph_new();
    if (mode != CU_STREAM_CAPTURE_MODE_RELAXED)
        strict_capture = stream;
    if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
        global_capture = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *phGraph)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return status;
    if (!stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;

    *phGraph = stream->capture_invalid ? NULL : stream->capture;
    if (stream->capture_invalid)
        graph_destroy(stream->capture);
    stream->capture = NULL;
    stream->capture_invalid = false;
    if (strict_capture == stream)
        strict_capture = NULL;
    if (global_capture == stream)
        global_capture = NULL;
    return status;
}

static struct work *share_work(const struct node *node)
{
    node->work->references++;
    return node->work;
}

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags)
{
    CALL_STATUS status = enter(__func__, NEED_CONTEXT);
    if (status != CUDA_SUCCESS)
        return status;
    object_check(hGraph, "graph");
    if (flags != 0)
        return CUDA_ERROR_NOT_SUPPORTED;

    CUgraph copy = graph_new();
    const struct node *node;
    STAILQ_FOREACH (node, &hGraph->nodes, link)
        graph_append(copy, share_work(node));
    *phGraphExec = container_of(copy, struct CUgraphExec_st, graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream stream)
{
    CALL_STATUS status = enter_stream(__func__, &stream);
    if (status != CUDA_SUCCESS)
        return status;
    object_check(hGraphExec, "graph");

    const struct node *node;
    STAILQ_FOREACH (node, &hGraphExec->graph.nodes, link)
        stream_submit(stream, share_work(node));
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status == CUDA_SUCCESS)
        graph_destroy(hGraph);
    return status;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status == CUDA_SUCCESS)
        graph_destroy(&hGraphExec->graph);
    return status;
}

/* SPDX-License-Identifier: MIT */
/* The folders in which Python keeps libraries. */
#include "common/source_file.h"

#include "common/text.h"
#include "common/util.h"

static struct rdzv_bytes from(struct rdzv_bytes path, const char *position)
{
    return rdzv_mem(position, path.size - (size_t)(position - (const char *)path.data));
}

/* Drops everything up to the end of the first @p part, if there is one. */
static bool skip_past(struct rdzv_bytes *path, const char *part)
{
    const char *found = path->size ? memmem(path->data, path->size, part, strlen(part)) : NULL;

    if (found)
        *path = from(*path, found + strlen(part));
    return found != NULL;
}

static struct rdzv_bytes last_components(struct rdzv_bytes path, int count)
{
    for (size_t i = path.size; i > 0; i--) {
        if (((const char *)path.data)[i - 1] == '/' && --count == 0)
            return from(path, (const char *)path.data + i);
    }
    return path;
}

static bool begins(struct rdzv_bytes path, const char *prefix)
{
    return rdzv_starts_with(path, rdzv_str(prefix));
}

/* PyTorch that was built from source runs in its checkout. */
static bool skip_to_torch(struct rdzv_bytes *path)
{
    static const char *const parts[] = {"torch/_",   "torch/autograd/", "torch/distributed/",
                                        "torch/nn/", "torch/optim/",    "torch/utils/"};
    struct rdzv_bytes rest = *path;

    if (!skip_past(&rest, "/torch/"))
        return false;
    rest = from(*path, (const char *)rest.data - strlen("torch/"));
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        if (begins(rest, parts[i])) {
            *path = rest;
            return true;
        }
    }
    return false;
}

struct rdzv_source_file rdzv_classify_source(struct rdzv_bytes path)
{
    struct rdzv_bytes rest = path, name = last_components(path, 1);

    if (skip_past(&rest, "/site-packages/") || skip_past(&rest, "/dist-packages/")) {
        bool is_framework = begins(rest, "torch/") || begins(rest, "rdzv/");

        return (struct rdzv_source_file){is_framework ? RDZV_SOURCE_FRAMEWORK : RDZV_SOURCE_PACKAGE,
                                         rest};
    }
    if (skip_to_torch(&rest))
        return (struct rdzv_source_file){RDZV_SOURCE_FRAMEWORK, rest};
    if ((skip_past(&rest, "/lib/python3.") || skip_past(&rest, "/lib64/python3.")) &&
        skip_past(&rest, "/"))
        return (struct rdzv_source_file){RDZV_SOURCE_PYTHON, rest};
    if (begins(path, "<frozen ") ||
        (begins(last_components(path, 2), "bin/") && !memchr(name.data, '.', name.size)))
        return (struct rdzv_source_file){RDZV_SOURCE_PYTHON, name};

    /* Every package has an __init__.py. */
    return (struct rdzv_source_file){RDZV_SOURCE_USER,
                                     begins(name, "__") ? last_components(path, 2) : name};
}

/* SPDX-License-Identifier: MIT */
/* Reads a rank's error file. */
#include "tools/rdzv-run/output/error_file.h"

#include <fcntl.h>
#include <jansson.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "tools/rdzv-run/output/tail.h"

enum {
    FILE_MAX = 1024 * 1024
};

static json_t *load(const char *path)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    struct rdzv_buffer text = {0};
    json_t *record = NULL;
    struct stat info;

    if (fd < 0)
        return NULL;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && rdzv_read_to_end(fd, FILE_MAX, &text))
        record = json_loadb((const char *)text.data, text.size, JSON_ALLOW_NUL, NULL);
    rdzv_buffer_free(&text);
    close(fd);
    return record;
}

/* PyTorch's own handler writes the nested form, and other handlers may write a plain message. */
static const json_t *find_text(const json_t *record)
{
    const json_t *message = json_object_get(record, "message");
    const json_t *candidates[] = {
        json_object_get(json_object_get(message, "extraInfo"), "py_callstack"),
        json_object_get(message, "message"),
        message,
    };

    for (size_t i = 0; i < ARRAY_SIZE(candidates); i++) {
        if (json_string_length(candidates[i]) > 0)
            return candidates[i];
    }
    return NULL;
}

bool error_file_copy(const char *path, char *out, size_t size)
{
    json_t *record = load(path);
    const json_t *text = find_text(record);
    struct tail *tail = text ? tail_new() : NULL;

    out[0] = '\0';
    if (tail) {
        tail_take(tail, json_string_value(text), json_string_length(text), rdzv_now_ms());
        tail_finish(tail, rdzv_now_ms());
        tail_copy(tail, out, size);
    }
    tail_free(tail);
    json_decref(record);
    return out[0] != '\0';
}

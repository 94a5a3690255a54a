/* SPDX-License-Identifier: MIT */
/* Loads a file's snapshot, and then the entries that follow it, block by block. */
#include "daemon/journal/restore.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/error.h"
#include "daemon/commands/dispatch.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/replay.h"
#include "daemon/journal/snapshot.h"
#include "daemon/journal/snapshot_torch.h"

struct reading {
    struct restore *restore;
    struct archive archive;
    struct snapshot_loader snapshot;
    restore_entry_fn *load_entry;
    void *context;

    struct rdzv_bytes window; /* The part of the file that is in memory. */
    size_t window_offset;
};

/* Map the file in parts: it can be twice the state's size, and RLIMIT_AS counts mappings. */
enum {
    WINDOW_SIZE = 4 * 1024 * 1024
};

static void close_window(struct reading *reading)
{
    if (!reading->restore->file.data && reading->window.size > 0)
        munmap((void *)reading->window.data, reading->window.size);
    reading->window = rdzv_str("");
}

static enum rdzv_status copy_window(struct reading *reading, size_t size)
{
    uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (bytes == MAP_FAILED)
        return rdzv_fail_nomem("a part of it");
    reading->window = rdzv_mem(bytes, size);
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(reading->restore->fd, bytes + done, size - done,
                              (off_t)(reading->window_offset + done));

        if (count == 0)
            errno = EIO;
        if (count <= 0)
            return rdzv_fail_errno("read it");
        done += (size_t)count;
    }
    return RDZV_OK;
}

/* Makes the window cover @p size bytes from @p offset, or up to the end of the file. */
static enum rdzv_status move_window(struct reading *reading, size_t offset, size_t size)
{
    const struct restore *restore = reading->restore;

    close_window(reading);
    if (restore->file.data || restore->file.size == 0) {
        reading->window = restore->file;
        return RDZV_OK;
    }
    reading->window_offset = offset - offset % (size_t)getpagesize();
    size = MIN(offset + size, restore->file.size) - reading->window_offset;
    if (restore->copies)
        return copy_window(reading, size);

    void *bytes =
        mmap(NULL, size, PROT_READ, MAP_PRIVATE, restore->fd, (off_t)reading->window_offset);
    if (bytes == MAP_FAILED)
        return rdzv_fail_errno("map %zu bytes of it", size);
    reading->window = rdzv_mem(bytes, size);
    return RDZV_OK;
}

/* A block that seems torn or absent may only extend past the window, so widen that and retry. */
static enum rdzv_status find_block(struct reading *reading, enum block_state *state,
                                   struct rdzv_bytes *payload)
{
    size_t offset = reading->restore->good_size;
    enum rdzv_status status = RDZV_OK;

    for (size_t size = WINDOW_SIZE; status == RDZV_OK; size += size / 2) {
        *state = block_read(reading->window, offset - reading->window_offset, payload);
        if (*state == BLOCK_WHOLE || *state == BLOCK_DAMAGED ||
            reading->window_offset + reading->window.size == reading->restore->file.size)
            break;
        status = move_window(reading, offset, size);
    }
    return status;
}

static enum rdzv_status read_block(struct reading *reading, struct rdzv_bytes payload)
{
    struct archive *archive = &reading->archive;
    enum rdzv_status status = RDZV_OK;

    for (archive->rest = payload; status == RDZV_OK && archive->rest.size > 0;) {
        uint64_t type = archive_number(archive, 0, UINT64_MAX);

        errno = 0;
        if (reading->snapshot.ended)
            status = reading->load_entry(reading->context, archive, type);
        else
            snapshot_load_entry(&reading->snapshot, type);
        /* Running out of memory must not be reported as damage, which would invite --salvage. */
        if (status == RDZV_OK && archive->failed)
            status = errno == ENOMEM
                         ? rdzv_fail_nomem("the state that it holds")
                         : rdzv_fail(RDZV_ERR_INVALID, "an entry of type %u is malformed",
                                     (unsigned)type);
    }
    return status;
}

static enum rdzv_status read_blocks(struct reading *reading)
{
    struct restore *restore = reading->restore;
    struct rdzv_bytes payload;
    enum block_state state;
    enum rdzv_status status;

    restore->good_size = FILE_HEADER_SIZE;
    while ((status = find_block(reading, &state, &payload)) == RDZV_OK && state == BLOCK_WHOLE) {
        status = read_block(reading, payload);
        if (status != RDZV_OK)
            return status;
        restore->good_size += BLOCK_HEADER_SIZE + payload.size;
        if (reading->snapshot.ended && restore->snapshot_size == 0)
            restore->snapshot_size = restore->good_size;
    }
    if (status != RDZV_OK)
        return status;
    /* A snapshot is synced before its file is renamed into place, so no crash can tear it. */
    if (state == BLOCK_DAMAGED || !reading->snapshot.ended)
        return rdzv_fail(RDZV_ERR_INVALID, state == BLOCK_NONE ? "it ends within its snapshot"
                                                               : "the block there is damaged");
    return RDZV_OK;
}

/*
 * Replay must admit every recorded command, whatever the limits are now. A limit that is missing
 * from this list becomes 0, so the omission fails the tests and not a user's journal.
 */
static void lift_limits(struct core_settings *settings)
{
    *settings = (struct core_settings){
        .max_key = INT64_MAX,
        .max_value = INT64_MAX,
        .max_torch_value = INT64_MAX,
        .max_message = INT64_MAX,
        .max_request_keys = INT64_MAX,
        .max_ranks = GROUP_SIZE_MAX,
        .max_job_memory = INT64_MAX,
        .max_job_clients = INT64_MAX,
        .max_job_children = INT64_MAX,
        .max_owner_memory = INT64_MAX,
        .max_owner_clients = INT64_MAX,
        .max_owner_jobs = INT64_MAX,
        .max_owner_ports = INT64_MAX,
        .max_memory = INT64_MAX,
        .max_history = history_limit_of(settings), /* It refuses no command. */
        .job_ttl_ms = settings->job_ttl_ms,
        .peer_timeout_ms = settings->peer_timeout_ms,
        .resume_grace_ms = settings->resume_grace_ms,
    };
}

static enum rdzv_status read_file(struct reading *reading, const char *magic)
{
    struct restore *restore = reading->restore;
    struct core *core = restore->core;
    const struct core_settings settings = *restore->settings;
    struct logger *logger = core->logger;
    struct logger silence = {0};

    reading->archive = (struct archive){.loading = true, .account = core->unattached};
    reading->snapshot.archive = &reading->archive;
    reading->snapshot.core = core;
    restore->good_size = restore->snapshot_size = 0;
    lift_limits(restore->settings);
    core->logger = &silence;
    core->replaying = true;

    enum rdzv_status status = move_window(reading, 0, WINDOW_SIZE);
    if (status == RDZV_OK)
        status = file_header_decode(reading->window, magic, &restore->version);
    if (status == RDZV_OK) {
        reading->archive.version = core->replay_version = restore->version;
        status = read_blocks(reading);
    }
    close_window(reading);
    archive_finish(&reading->archive);
    if (status != RDZV_OK)
        snapshot_drop_clients(core);

    core->replaying = false;
    core->replay_version = 0;
    core->logger = logger;
    core->started_ms = core->now_ms;
    core->counters = (struct counters){.connections_accepted = core->counters.connections_accepted,
                                       .connections_closed = core->counters.connections_closed};
    *restore->settings = settings;
    return status == RDZV_OK
               ? status
               : rdzv_fail(status, "at offset %zu: %s", restore->good_size, rdzv_errmsg());
}

static enum rdzv_status load_command(void *context, struct archive *archive, uint64_t type)
{
    struct restore *restore = context;

    if (type == ENTRY_RESTING_PORT && restore->loop) {
        resting_port_load(archive, restore->loop);
        return RDZV_OK;
    }
    if (type != ENTRY_COMMAND)
        return rdzv_fail(RDZV_ERR_INVALID, "an entry of type %u follows the snapshot",
                         (unsigned)type);
    return record_replay(archive, restore->core);
}

enum rdzv_status restore_journal(struct restore *restore)
{
    struct reading reading = {.restore = restore, .load_entry = load_command, .context = restore};

    return read_file(&reading, JOURNAL_MAGIC);
}

enum rdzv_status restore_handover(struct restore *restore, restore_entry_fn *load_entry,
                                  void *context)
{
    struct reading reading = {.restore = restore,
                              .snapshot.with_torch = true,
                              .load_entry = load_entry,
                              .context = context};

    return read_file(&reading, HANDOVER_MAGIC);
}

void restore_await_clients(struct core *core)
{
    struct table_link *link;

    TABLE_FOREACH (link, &core->clients) {
        struct client *client = container_of(link, struct client, by_id);

        client->last_heard_ms = core->now_ms;

        command_run(core, client, &(struct rdzv_wire_request){.op = COMMAND_DETACH});
    }
}

bool restore_from(struct restore *restore, int fd)
{
    struct stat file;

    if (fstat(fd, &file) != 0)
        return false;
    restore->fd = fd;
    restore->file = (struct rdzv_bytes){NULL, (size_t)file.st_size};
    return true;
}

/* SPDX-License-Identifier: MIT */
/* Saves and loads a hand-over. Native connections close with the exec, and their clients resume. */
#include "daemon/upgrade/handover.h"

#include <fcntl.h>
#include <limits.h>

#include "common/error.h"
#include "common/io.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/restore.h"
#include "daemon/journal/snapshot.h"
#include "daemon/journal/snapshot_torch.h"
#include "daemon/journal/state_dir.h"
#include "daemon/net/socket.h"
#include "daemon/net/torch_ports.h"

enum listener_kind {
    LISTENER_NATIVE,
    LISTENER_FIXED_PORT,
    LISTENER_JOB_PORT
};

struct handover {
    struct loop *loop;
    struct rdzv_buffer *descriptors; /* Only when saving. */

    bool ended;
    bool has_standby; /* The setting. With no journal, the daemon is the standby itself. */
    bool has_journal;
    struct journal_files files;
};

static void archive_descriptor(struct handover *handover, struct archive *archive, int *fd)
{
    ARCHIVE_UP_TO(archive, *fd, INT_MAX);
    if (!archive->loading)
        rdzv_buffer_append(handover->descriptors, fd, sizeof(*fd));
    else
        archive_require(archive, fcntl(*fd, F_SETFD, FD_CLOEXEC) == 0);
}

struct stored_listener {
    int fd;
    enum listener_kind kind;
    struct rdzv_bytes job;
    bool owns_file;
};

static void archive_listener(struct handover *handover, struct archive *archive,
                             struct stored_listener *stored)
{
    archive_descriptor(handover, archive, &stored->fd);
    ARCHIVE_UP_TO(archive, stored->kind, LISTENER_JOB_PORT);
    archive_bytes(archive, &stored->job);
    ARCHIVE(archive, stored->owns_file);
}

static void save_listener(struct handover *handover, struct archive *archive,
                          const struct listener *listener)
{
    const struct port *port = listener->port;
    struct stored_listener stored = {
        .fd = listener->fd,
        .kind = !port          ? LISTENER_NATIVE
                : port->number ? LISTENER_JOB_PORT
                               : LISTENER_FIXED_PORT,
        .job = rdzv_str(port ? port->job->name : ""),
        .owns_file = listener->owns_file,
    };

    archive_next(archive, ENTRY_LISTENER);
    archive_listener(handover, archive, &stored);
}

/* Saves the listeners in reverse, since loading inserts each at the head of the list. */
static void save_port(struct handover *handover, struct archive *archive, const struct port *port)
{
    const struct listener *saved = NULL;

    while (port && saved != LIST_FIRST(&port->listeners)) {
        const struct listener *each = LIST_FIRST(&port->listeners);

        while (LIST_NEXT(each, in_port) != saved)
            each = LIST_NEXT(each, in_port);
        save_listener(handover, archive, each);
        saved = each;
    }
}

static enum rdzv_status load_listener(struct handover *handover, struct archive *archive)
{
    struct loop *loop = handover->loop;
    struct stored_listener stored = {0};
    struct listener *listener;

    archive_listener(handover, archive, &stored);

    struct job *job = job_find(loop->core, stored.job);
    if (!archive_require(archive, stored.kind == LISTENER_NATIVE || job))
        return RDZV_OK;

    struct port *port = stored.kind == LISTENER_FIXED_PORT ? loop->fixed_port : NULL;
    if (stored.kind == LISTENER_JOB_PORT) {
        if (!job->host_port)
            job->host_port = port_new(job, job->torch_port);
        port = job->host_port;
        if (!port)
            return rdzv_fail_nomem("a port");
    }

    enum rdzv_status status = listener_adopt(loop, stored.fd, port, &listener);
    if (status == RDZV_OK)
        listener->owns_file = stored.owns_file;
    return status;
}

struct stored_connection {
    int fd;
    struct client *client;
    bool greeted;
    struct rdzv_bytes input;
    uint32_t segment_count;
    uint64_t sent; /* Bytes of the first segment that were sent. The segments follow. */
};

static void archive_connection(struct handover *handover, struct archive *archive,
                               struct stored_connection *stored)
{
    archive_descriptor(handover, archive, &stored->fd);
    stored->client = archive_reference(archive, SHARED_CLIENT, stored->client);
    ARCHIVE(archive, stored->greeted);
    archive_bytes(archive, &stored->input);
    ARCHIVE(archive, stored->segment_count);
    ARCHIVE(archive, stored->sent);
}

static void archive_segment(struct archive *archive, struct segment *segment)
{
    ARCHIVE_UP_TO(archive, segment->length_size, sizeof(uint64_t));
    archive_blob(archive, &segment->blob);
}

static void save_connection(struct handover *handover, struct archive *archive,
                            struct client *client)
{
    struct channel *channel = channel_of(client->link);
    struct output *output = &channel->output;
    struct stored_connection stored = {
        .fd = socket_descriptor(channel),
        .client = client,
        .greeted = channel->state == CHANNEL_OPEN,
        .input = blob_bytes(channel->input),
        .segment_count = output->end - output->first,
        .sent = output->sent,
    };

    archive_next(archive, ENTRY_CONNECTION);
    archive_connection(handover, archive, &stored);
    for (uint32_t i = output->first; i < output->end; i++)
        archive_segment(archive, &output->segments[i]);
}

static void load_output(struct archive *archive, const struct stored_connection *stored,
                        struct output *output)
{
    archive->account = stored->client->account;
    for (uint32_t i = 0; i < stored->segment_count && !archive->failed; i++) {
        struct segment segment = {0};

        archive_segment(archive, &segment);
        output_value(output, archive->account, segment.blob, segment.length_size);
        blob_unref(segment.blob);
    }
    if (archive_require(archive, !output->failed && stored->sent <= output->pending))
        output_consume(output, stored->sent);
}

static enum rdzv_status load_connection(struct handover *handover, struct archive *archive)
{
    struct stored_connection stored = {0};
    struct output output = {0};

    archive_connection(handover, archive, &stored);
    if (!archive_require(archive,
                         stored.client && stored.client->is_sessionless && !stored.client->link))
        return RDZV_OK;
    load_output(archive, &stored, &output);

    enum rdzv_status status = RDZV_OK;
    if (!archive->failed)
        status = socket_adopt(handover->loop, stored.fd, stored.client, stored.greeted,
                              stored.input, &output);
    output_clear(&output);
    return status;
}

static void archive_standby(struct handover *handover, struct archive *archive)
{
    bool has_term = handover->files.term >= 0;

    handover->has_standby = true;
    if (ARCHIVE(archive, has_term))
        archive_descriptor(handover, archive, &handover->files.term);
}

static void archive_end(struct handover *handover, struct archive *archive)
{
    ARCHIVE(archive, handover->loop->last_port);
    if (ARCHIVE(archive, handover->has_journal)) {
        archive_descriptor(handover, archive, &handover->files.folder);
        archive_descriptor(handover, archive, &handover->files.journal);
        ARCHIVE(archive, handover->files.snapshot_size);
        ARCHIVE_UP_TO(archive, handover->files.version, FORMAT_VERSION);
        for (size_t i = 0; i < STATE_DIR_LOCKS && archive->version >= 2; i++)
            archive_descriptor(handover, archive, &handover->files.locks[i]);
    }
    handover->ended = true;
}

static void save_sockets(struct handover *handover, struct archive *archive)
{
    struct loop *loop = handover->loop;
    const struct listener *listener;
    struct table_link *link;
    struct client *client;

    TAILQ_FOREACH (listener, &loop->listeners, in_loop)
        save_listener(handover, archive, listener);
    save_port(handover, archive, loop->fixed_port);
    TABLE_FOREACH (link, &loop->core->jobs) {
        struct job *job = container_of(link, struct job, by_name);

        save_port(handover, archive, job->host_port);
        LIST_FOREACH (client, &job->clients, in_job) {
            if (client->is_sessionless)
                save_connection(handover, archive, client);
        }
    }
    resting_ports_save(archive, loop);
}

static void archive_unrecorded_client(struct archive *archive, struct client *client)
{
    client = archive_reference(archive, SHARED_CLIENT, client);
    if (archive_require(archive, client))
        client->unrecorded = true;
}

/* These clients are not in the journal, which the new program goes on appending to. */
static void save_unrecorded_clients(struct archive *archive, struct core *core)
{
    struct table_link *link;

    TABLE_FOREACH (link, &core->clients) {
        struct client *client = container_of(link, struct client, by_id);

        if (client->unrecorded) {
            archive_next(archive, ENTRY_UNRECORDED_CLIENT);
            archive_unrecorded_client(archive, client);
        }
    }
}

enum rdzv_status handover_save(int fd, struct loop *loop, const struct journal *journal,
                               struct rdzv_buffer *descriptors)
{
    struct handover handover = {.loop = loop, .descriptors = descriptors, .has_journal = journal};
    struct archive archive = {.fd = fd};
    uint8_t header[FILE_HEADER_SIZE];

    handover.files = journal ? journal->files : JOURNAL_FILES_NONE;
    file_header_encode(header, HANDOVER_MAGIC, FORMAT_VERSION);
    archive.failed = !rdzv_write_all(fd, header, sizeof(header));
    snapshot_save(&archive, loop->core, true);
    save_sockets(&handover, &archive);
    save_unrecorded_clients(&archive, loop->core);
    if (loop->settings->standby) {
        archive_next(&archive, ENTRY_STANDBY);
        archive_standby(&handover, &archive);
    }
    archive_next(&archive, ENTRY_HANDOVER_END);
    archive_end(&handover, &archive);
    archive.block.failed |= descriptors->failed;

    enum rdzv_status status =
        archive_flush(&archive) ? RDZV_OK : rdzv_fail_errno("write the hand-over");
    archive_finish(&archive);
    return status;
}

static enum rdzv_status load_entry(void *context, struct archive *archive, uint64_t type)
{
    struct handover *handover = context;

    if (type == ENTRY_LISTENER)
        return load_listener(handover, archive);
    if (type == ENTRY_CONNECTION)
        return load_connection(handover, archive);
    if (type == ENTRY_RESTING_PORT)
        resting_port_load(archive, handover->loop);
    else if (type == ENTRY_UNRECORDED_CLIENT)
        archive_unrecorded_client(archive, NULL);
    else if (type == ENTRY_STANDBY)
        archive_standby(handover, archive);
    else if (archive_require(archive, type == ENTRY_HANDOVER_END))
        archive_end(handover, archive);
    return RDZV_OK;
}

static enum rdzv_status take_over_journal(struct loop *loop, struct journal_files *files,
                                          struct journal **out)
{
    enum rdzv_status status = RDZV_OK;

    /* A daemon of format 1 has locked only the folder. */
    if (files->locks[0] < 0)
        status = state_dir_lock(files->folder, "of the running daemon", files->locks);
    if (status == RDZV_OK)
        status = journal_start(loop, files, out);
    /* Compact soon. A snapshot always loads, but this program might refuse the old commands. */
    if (status == RDZV_OK)
        (*out)->must_compact = true;
    return status;
}

static enum rdzv_status load(int fd, struct loop *loop, struct settings *settings,
                             struct journal **journal)
{
    struct handover handover = {.loop = loop, .files = JOURNAL_FILES_NONE};
    struct restore restore = {.core = loop->core, .settings = &settings->core};

    if (!restore_from(&restore, fd))
        return rdzv_fail_errno("read the hand-over");

    enum rdzv_status status = restore_handover(&restore, load_entry, &handover);
    if (status != RDZV_OK)
        return rdzv_fail(status, "load the hand-over, %s", rdzv_errmsg());
    if (!handover.ended)
        return rdzv_fail(RDZV_ERR_INVALID, "load the hand-over: it is cut short");

    settings->standby = handover.has_standby;
    loop->core->is_standby = handover.has_standby && !handover.has_journal;
    if (handover.has_journal)
        status = take_over_journal(loop, &handover.files, journal);
    if (status == RDZV_OK)
        restore_await_clients(loop->core);
    return status;
}

enum rdzv_status handover_load(int fd, struct loop *loop, struct settings *settings,
                               struct journal **journal)
{
    enum rdzv_status status = load(fd, loop, settings, journal);
    struct listener *listener;

    /* After a failed dry run the old daemon carries on, and needs its sockets' files. */
    TAILQ_FOREACH (listener, &loop->listeners, in_loop)
        listener->owns_file &= status == RDZV_OK;
    return status;
}

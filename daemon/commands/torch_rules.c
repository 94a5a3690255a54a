/* SPDX-License-Identifier: MIT */
/*
 * Isolates successive runs of PyTorch on one port, by epochs and fencing. PyTorch expects a new
 * store for each run: it uses the same key names every time, deletes none, and never says which run
 * a connection belongs to. So the daemon infers the runs, by these rules.
 *
 * 1. The names that PyTorch chooses belong to a run, and the connections that use them are its
 *    members. Each prefix has its own runs. All other names are users', and are left alone.
 * 2. A process group cannot replace a rank, so its run ends when the first member leaves. Agents
 *    can be replaced, so their run ends when the last leaves, or at their exit barrier.
 * 3. The first member to connect after the end begins the next run, and the old keys are deleted.
 *    Until then the keys stay, for the ranks that are still working.
 * 4. From then on, a member of the old run that uses those names is disconnected (fenced).
 * 5. A Gloo rank that publishes its address again begins the next run too. If another process
 *    publishes the address of a live rank, two runs share the port, and both are disconnected.
 *    A session that has lost its relay lingers, but does not count as a live Gloo rank.
 *
 * Deletions are ordinary commands, and run_state.c records what a session does to a run, so a
 * replay needs none of these rules. A restart closes the other connections, and thereby ends their
 * runs.
 */
#include "daemon/commands/torch_rules.h"

#include "common/clock.h"
#include "common/error.h"
#include "daemon/commands/dispatch.h"
#include "daemon/commands/run_state.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"
#include "daemon/core/teardown.h"

#define DEFAULT_PREFIX "default_pg/" /* Of init_process_group(), unless it is given a store. */
#define DEFAULT_GROUP "0//"          /* Every other group's name is nested under this. */
#define INIT_BARRIER "store_based_barrier_key:"
#define EXIT_BARRIER "/terminal_state/last_member"

/* A key, split into the prefix that identifies its run and the rest. */
struct name {
    enum torch_run_kind kind;
    struct rdzv_bytes prefix;
    struct rdzv_bytes rest;
    bool has_default_prefix;
};

static inline bool begins(struct rdzv_bytes bytes, const char *text)
{
    return rdzv_starts_with(bytes, rdzv_str(text));
}

static struct rdzv_bytes skip(struct rdzv_bytes bytes, size_t count)
{
    return rdzv_mem((const char *)bytes.data + count, bytes.size - count);
}

/* The size of the text before the first slash, or of all of it. */
static size_t first_part(struct rdzv_bytes bytes)
{
    const char *slash = memchr(bytes.data, '/', bytes.size);

    return slash ? (size_t)(slash - (const char *)bytes.data) : bytes.size;
}

static struct name split_name(enum torch_run_kind kind, struct rdzv_bytes text, size_t prefix_size)
{
    return (struct name){kind, rdzv_mem(text.data, prefix_size), skip(text, prefix_size), false};
}

/* The c10d backend has "torch.rendezvous.ID" and "torch.rendezvous.ID.ROUND/...". */
static size_t rendezvous_prefix_size(struct rdzv_bytes text)
{
    size_t size = first_part(text);
    const char *dot = memrchr(text.data, '.', size);

    return size == text.size ? size : (size_t)(dot - (const char *)text.data);
}

static struct name parse_name(struct key key)
{
    struct rdzv_bytes text = key.name;

    if (key.bare && rdzv_bytes_equal(text, rdzv_str("init/")))
        return split_name(TORCH_RUN_WORKER_COUNT, text, text.size);
    if (key.bare)
        return (struct name){.kind = TORCH_RUN_NONE};
    if (rdzv_bytes_equal(text, rdzv_str("exception_dump")))
        return split_name(TORCH_RUN_DUMP_SIGNAL, text, text.size);
    if (begins(text, "torch.rendezvous."))
        return split_name(TORCH_RUN_AGENTS, text, rendezvous_prefix_size(text));
    if (begins(text, "rpc_prefix_") && first_part(text) < text.size)
        return split_name(TORCH_RUN_AGENTS, text, first_part(text));

    /* These names may follow any prefix: torchrun's ID, an older PyTorch's attempt, or a user's. */
    for (size_t at = 0; at < text.size; at += first_part(skip(text, at)) + 1) {
        struct rdzv_bytes rest = skip(text, at);

        if (begins(rest, DEFAULT_PREFIX)) {
            struct name name = split_name(TORCH_RUN_GROUPS, text, at + strlen(DEFAULT_PREFIX));

            name.has_default_prefix = true;
            return name;
        }
        if (begins(rest, DEFAULT_GROUP) || begins(rest, INIT_BARRIER))
            return split_name(TORCH_RUN_GROUPS, text, at);
        if (at > 0 && begins(rest, "torchelastic/"))
            return split_name(TORCH_RUN_AGENTS, text, at);
    }
    return (struct name){.kind = TORCH_RUN_NONE};
}

/** What a process group uses a key for. Backends keep their keys under "GROUP//DEVICE//". */
struct key_use {
    bool is_backend_key;
    bool is_gloo_address;    /* "0/RANK". Every rank writes its own before it reads any. */
    bool is_default_address; /* The default group's Gloo address, or its root's NCCL ID. */
};

static struct key_use key_use_of(struct rdzv_bytes rest)
{
    static const char *const devices[] = {"//cpu//", "//cuda//", "//xpu//",  "//hpu//",
                                          "//npu//", "//mps//",  "//mtia//", "//xla//"};

    for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
        const char *device = memmem(rest.data, rest.size, devices[i], strlen(devices[i]));

        if (!device)
            continue;

        size_t group_size = (size_t)(device - (const char *)rest.data);
        struct rdzv_bytes own = skip(rest, group_size + strlen(devices[i]));
        bool is_gloo = begins(own, "0/");
        bool is_id = rdzv_bytes_equal(own, rdzv_str("0")) || begins(own, "UniqueNCCLID:");
        bool is_default = group_size == 1 && begins(rest, DEFAULT_GROUP);
        return (struct key_use){true, is_gloo, is_default && (is_gloo || is_id)};
    }
    return (struct key_use){.is_backend_key = begins(rest, INIT_BARRIER)};
}

/* Disconnects the client, for the reason in the error detail. Returns false. */
static bool reject(const struct client *client)
{
    client->link->ops->reject(client->link);
    return false;
}

/* Deletes a value or pops an item. Its ID is no opcode, so it gets no reply. A refusal closes. */
static bool delete_one(struct client *client, const struct entry *entry)
{
    struct rdzv_wire_request request = {.op = entry->queue ? RDZV_OP_POP : RDZV_OP_DELETE,
                                        .id = TORCH_OPCODES};
    struct rdzv_buffer spelling = {0};

    rdzv_buffer_append(&spelling, "/", !entry->bare);
    rdzv_buffer_append(&spelling, entry->name, entry->name_size);
    request.key = rdzv_mem(spelling.data, spelling.size);
    if (spelling.failed)
        rdzv_set_errmsg("out of memory for a key");
    bool is_deleted =
        spelling.failed ? reject(client) : command_run(client->core, client, &request) == RDZV_OK;
    rdzv_buffer_free(&spelling);
    return is_deleted;
}

/*
 * Finds a key of the old run in the cursor's bucket, and advances the cursor if there is none. A
 * name longer than max-key is skipped, since PyTorch cannot reach it.
 */
static const struct entry *find_old_key(const struct job *job, struct torch_run *run)
{
    bool is_count = run->kind == TORCH_RUN_WORKER_COUNT;
    uint64_t cursor = run->cursor;

    if (is_count || run->kind == TORCH_RUN_DUMP_SIGNAL) {
        const struct entry *only =
            keyspace_find(job->keys, (struct key){torch_run_prefix(run), is_count});

        return entry_is_present(only) ? only : NULL;
    }
    for (struct table_link *link = table_scan(&job->keys->entries, &cursor); link;
         link = link->next) {
        const struct entry *entry = container_of(link, struct entry, by_name);
        struct name name = parse_name((struct key){entry_name(entry), entry->bare});

        if (torch_run_is(run, name.kind, name.prefix) && entry_is_present(entry) &&
            entry->name_size < job->core->settings->max_key)
            return entry;
    }
    run->cursor = cursor;
    return NULL;
}

/* Deletes the old run's keys before a request may run. False if the link yields or is rejected. */
static bool finish_clearing(struct client *client, struct torch_run *run)
{
    while (run->is_clearing) {
        const struct entry *entry = find_old_key(client->job, run);

        if (entry && !delete_one(client, entry))
            return false;
        run->is_clearing = entry || run->cursor != 0;
        if (run->is_clearing && client->link->ops->yield(client->link))
            return false;
    }
    return true;
}

/* A client's host is "ADDRESS:PORT". Before PyTorch 2.5 it sends no pid, which is then 0. */
static bool is_same_process(const struct client *a, const struct client *b)
{
    const char *host = blob_text(a->host);
    const char *port = strrchr(host, ':');

    return a->pid == b->pid && port &&
           strncmp(host, blob_text(b->host), (size_t)(port - host) + 1) == 0;
}

/* Ranks that init_process_group() connected add to "init/". A clone of their store does not. */
static bool is_in_worker_count(const struct client *client)
{
    return torch_member_find(client, TORCH_RUN_WORKER_COUNT, rdzv_str("init/"));
}

static bool is_clone_of_member(const struct client *client, const struct torch_run *run)
{
    const struct torch_member *member;

    if (client->pid == 0 || is_in_worker_count(client))
        return false;
    LIST_FOREACH (member, &run->members, in_run) {
        if (!member->is_superseded && is_same_process(client, member->client))
            return true;
    }
    return false;
}

/* A program that only looks at a group's keys must not end its run by leaving. */
static bool joins_run(const struct client *client, const struct name *name, bool is_set)
{
    if (name->kind != TORCH_RUN_GROUPS || (name->has_default_prefix && is_in_worker_count(client)))
        return true;

    struct key_use use = key_use_of(name->rest);
    return use.is_backend_key && (is_set || !use.is_gloo_address);
}

/* Admits a client that is not in the key's run. Sets @p member if the client joins the run. */
static bool admit_non_member(struct client *client, const struct name *name, bool is_set,
                             struct torch_member **member)
{
    struct torch_run *run = torch_run_find(client->job, name->kind, name->prefix);
    bool joins = joins_run(client, name, is_set);

    /* Until a backend has used the prefix, "0//" may be part of a user's name. */
    if (!run && !joins && !name->has_default_prefix && !key_use_of(name->rest).is_backend_key)
        return true;
    if (!run)
        run = torch_run_new(client->job, name->kind, name->prefix);
    if (run && client->torch_number >= run->ended_at &&
        (run->live_members == 0 || (joins && !is_clone_of_member(client, run))))
        torch_run_begin_next(run);
    if (!run || (joins && !(*member = torch_run_join(run, client)))) {
        rdzv_set_errmsg("out of memory for a run");
        return reject(client);
    }
    return finish_clearing(client, run);
}

/* For the reason in the error detail. The end of a session has to be journalled. */
static void disconnect(struct client *client)
{
    if (client->is_sessionless) {
        client_free(client);
        return;
    }

    struct blob *message = blob_printf(client->account, "%s", rdzv_errmsg());
    client_expel(client, RDZV_ERR_CONFLICT, message);
    blob_unref(message);
    command_run(client->core, client, &(struct rdzv_wire_request){.op = RDZV_OP_BYE});
}

static bool drop_both_runs(struct torch_member *second, const struct client *first, struct key key)
{
    struct torch_run *run = second->run;
    struct torch_member *next;

    rdzv_set_errmsg(
        "two runs share the PyTorch port of job %s: \"%s\" was set from %s (pid %u) and "
        "again by pid %u, so both are dropped; give each run a job of its own",
        first->job->name, RDZV_ESCAPED(key.name), blob_text(first->host), first->pid,
        second->client->pid);
    torch_member_set_superseded(second, true);
    for (struct torch_member *member = LIST_FIRST(&run->members); member; member = next) {
        next = LIST_NEXT(member, in_run);
        if (!member->is_superseded)
            disconnect(member->client);
    }
    /* Even ranks that have connected already must not find these addresses. */
    run->ended_at = 0;
    return reject(second->client);
}

static const struct client *find_publisher(const struct torch_run *run, uint64_t address)
{
    const struct torch_member *member;

    LIST_FOREACH (member, &run->members, in_run) {
        if (!member->is_superseded && member->address == address)
            return member->client;
    }
    return NULL;
}

/*
 * Admits the publication of an address, by rule 5. Only a Gloo address begins a new run: NCCL's
 * other ranks only read, so they could not follow their root into one.
 */
static bool admit_address(struct torch_member *member, struct key key, bool is_gloo)
{
    struct client *client = member->client;
    const struct entry *entry = keyspace_find(client->job->keys, key);
    uint64_t address = siphash(&client->core->secret, key.name);

    if (entry && entry->value) {
        const struct client *publisher = find_publisher(member->run, address);

        if (publisher && (publisher->link || !is_gloo) && !is_same_process(publisher, client))
            return drop_both_runs(member, publisher, key);
        if (is_gloo) {
            torch_run_begin_next(member->run);
            torch_member_set_superseded(member, false);
            member->address = 0;
        }
    }

    if (!finish_clearing(client, member->run))
        return false;
    if (member->address == 0)
        member->address = address;
    return true;
}

static bool admit_set(struct torch_member *member, struct key key, const struct name *name)
{
    if (name->kind == TORCH_RUN_AGENTS &&
        memmem(name->rest.data, name->rest.size, EXIT_BARRIER, strlen(EXIT_BARRIER)))
        torch_run_end(member->client->job, member->run);
    if (name->kind != TORCH_RUN_GROUPS)
        return true;

    struct key_use use = key_use_of(name->rest);
    return !use.is_default_address || admit_address(member, key, use.is_gloo_address);
}

static bool admit_superseded(struct torch_member *member, struct key key, const struct name *name,
                             bool is_set)
{
    struct key_use use = key_use_of(name->rest);

    /* Runs under different prefixes share this key, so skip a stale write but keep the client. */
    if (name->kind == TORCH_RUN_DUMP_SIGNAL)
        return !is_set;
    /* The rank has destroyed its process group, and follows the other ranks into the next run. */
    if (is_set && use.is_default_address && use.is_gloo_address) {
        torch_member_set_superseded(member, false);
        member->address = 0;
        return finish_clearing(member->client, member->run);
    }
    rdzv_set_errmsg("it uses \"%s\" in job %s, but its run has ended and another has begun",
                    RDZV_ESCAPED(key.name), member->client->job->name);
    return reject(member->client);
}

static bool admit(struct client *client, struct key key, const struct name *name, bool is_set)
{
    struct torch_member *member = torch_member_find(client, name->kind, name->prefix);
    bool may_run;

    if (!member)
        may_run = admit_non_member(client, name, is_set, &member);
    else if (member->is_superseded)
        may_run = admit_superseded(member, key, name, is_set);
    else
        may_run = !member->run->is_clearing || finish_clearing(client, member->run);
    return may_run && (!member || !is_set || admit_set(member, key, name));
}

bool torch_rules_admit(struct client *client, const struct rdzv_wire_request *request)
{
    struct rdzv_bytes list = request->items.encoded;
    struct rdzv_bytes spelling = request->key;
    bool is_set = request->op == RDZV_OP_SET;

    /* A PrefixStore gives all the keys of a list one prefix, so checking the first is enough. */
    if (request->items.count > 0)
        rdzv_item_next(&list, &spelling);

    struct key key = key_from_spelling(spelling, true);
    struct name name = parse_name(key);
    /* An aborted job keeps its keys for whoever looks into the failure. */
    if (name.kind == TORCH_RUN_NONE || client->job->aborted)
        return true;
    if (client->is_sessionless)
        return admit(client, key, &name, is_set);

    const struct run_state before = run_state_of(client, name.kind, name.prefix);
    bool may_run = admit(client, key, &name, is_set);
    const struct run_state after = run_state_of(client, name.kind, name.prefix);
    struct rdzv_wire_request record;

    if (run_state_describe_change(&before, &after, &record) &&
        command_run(client->core, client, &record) != RDZV_OK)
        return reject(client);
    return may_run;
}

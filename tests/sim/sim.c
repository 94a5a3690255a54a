/* SPDX-License-Identifier: MIT */
/* The simulated daemon: its clock, its journal and its restarts. */
#include "tests/sim/sim.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "daemon/journal/replay.h"
#include "daemon/journal/restore.h"
#include "daemon/journal/state_dir.h"

static enum rdzv_status open_port(struct core_host *host, struct job *job, uint16_t *port)
{
    (void)job;
    *port = (uint16_t)(21000 + container_of(host, struct sim, host)->core->jobs.count);
    return RDZV_OK;
}

static bool describe_job(struct core_host *host, const struct job *job, struct json_t *variables)
{
    (void)host, (void)job, (void)variables;
    return true;
}

static enum rdzv_status reserve(struct recorder *recorder, size_t size, bool frees)
{
    if (container_of(recorder, struct sim, recorder)->journal_is_full && !frees)
        return rdzv_fail(RDZV_ERR_LIMIT, "no room for %zu bytes", size);
    return RDZV_OK;
}

/* Writes a block for each command, so that tests can truncate the journal between any two. */
static void record(struct recorder *recorder, const struct record *command)
{
    struct archive *journal = &container_of(recorder, struct sim, recorder)->journal;

    record_save(journal, command);
    ck_assert(archive_flush(journal));
}

struct core *sim_new_core(struct sim *sim)
{
    const struct siphash_key secret = {{sim->core ? sim->core->last_number + 2 : 1, 7}};
    struct core *core = core_new(&sim->settings.core, &sim->logger, &sim->host, &secret, 0);

    ck_assert_ptr_nonnull(core);
    return core;
}

struct sim *sim_new(void)
{
    struct sim *sim = calloc(1, sizeof(*sim));

    ck_assert_ptr_nonnull(sim);
    settings_init(&sim->settings);
    sim->host = (struct core_host){.open_port = open_port, .describe_job = describe_job};
    sim->recorder = (struct recorder){.reserve = reserve, .record = record};
    sim->piece = SIZE_MAX;
    sim->journal.fd = -1;
    sim->core = sim_new_core(sim);
    sim->core->recorder = &sim->recorder;
    sim_compact(sim);
    return sim;
}

/* Keeps the root account alive, so that its balance can be checked once the core is freed. */
static void free_core_and_check_memory(struct core *core)
{
    struct account *memory = core->memory;
    uint64_t before = memory->used;
    void *pin = account_alloc(memory, 0);
    uint64_t cost_of_pin = memory->used - before;

    core_free(core);
    ck_assert_uint_eq(memory->used, cost_of_pin);
    account_free(pin);
}

void sim_free(struct sim *sim)
{
    sim_cut_all(sim);
    for (int i = 0; i < sim->peer_count; i++) {
        rdzv_buffer_free(&sim->peers[i]->received);
        free(sim->peers[i]);
    }
    free_core_and_check_memory(sim->core);
    close(sim->journal.fd);
    archive_finish(&sim->journal);
    settings_free(&sim->settings);
    free(sim);
}

void sim_set(struct sim *sim, const char *name, const char *value)
{
    ck_assert_msg(settings_set(&sim->settings, name, value) == RDZV_OK, "%s", rdzv_errmsg());
}

void sim_advance(struct sim *sim, uint64_t ms)
{
    struct core *core = sim->core;
    uint64_t end_ms = core->now_ms + ms;

    for (uint64_t due_ms; (due_ms = core_expire(core)) <= end_ms;)
        core->now_ms = MAX(core->now_ms, due_ms);
    core->now_ms = end_ms;
}

void sim_cut_all(struct sim *sim)
{
    for (int i = 0; i < sim->peer_count; i++)
        peer_cut(sim->peers[i], false);
}

struct rdzv_buffer sim_read_journal(struct sim *sim)
{
    struct rdzv_buffer bytes = {0};

    ck_assert_int_eq(lseek(sim->journal.fd, 0, SEEK_SET), 0);
    ck_assert(rdzv_read_to_end(sim->journal.fd, SIZE_MAX / 4, &bytes));
    return bytes;
}

void sim_restart(struct sim *sim)
{
    struct rdzv_buffer file = sim_read_journal(sim);
    struct restore restore = {
        .core = sim_new_core(sim),
        .settings = &sim->settings.core,
        .file = {file.data, file.size},
    };

    ck_assert_msg(restore_journal(&restore) == RDZV_OK, "%s", rdzv_errmsg());
    ck_assert_uint_eq(restore.good_size, file.size);
    rdzv_buffer_free(&file);

    sim->core->recorder = NULL;
    sim_cut_all(sim);
    restore.core->now_ms = sim->core->now_ms;
    free_core_and_check_memory(sim->core);
    sim->core = restore.core;
    sim->core->recorder = &sim->recorder;
    restore_await_clients(sim->core);
}

void sim_compact(struct sim *sim)
{
    if (sim->journal.fd >= 0)
        close(sim->journal.fd);
    sim->journal.fd = memfd_create("journal", MFD_CLOEXEC);
    ck_assert(new_journal_write(sim->journal.fd, sim->core, NULL, &sim->journal.written));
}

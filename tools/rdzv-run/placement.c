/* SPDX-License-Identifier: MIT */
/*
 * Each rank first gets a NUMA domain: its GPU's, or else one that is dealt out to it. The other
 * bindings then widen or divide that domain. A processor is a hardware thread, hwloc's PU.
 */
#include "tools/rdzv-run/placement.h"

#include <assert.h>
#include <stdlib.h>

#include "common/error.h"

enum level {
    LEVEL_THREAD,
    LEVEL_CORE,
    LEVEL_LAST_CACHE,
    LEVEL_DOMAIN,
    LEVEL_PACKAGE,
};

struct placer {
    const struct machine *machine;
    int slots;              /* The ranks, and any GPUs beyond them that processors are kept for. */
    hwloc_cpuset_t *nearby; /* For each slot, the allowed processors that are nearest to its GPU. */
    hwloc_cpuset_t *domains; /* For each slot, the allowed processors of its domain. */
    hwloc_obj_t *parts;      /* The result of list_parts(). */
    bool is_out_of_memory;
};

/** A slot's place among those that share something with it. */
struct turn {
    int index, count;
};

static bool is_at_level(hwloc_obj_t object, enum level level)
{
    switch (level) {
    case LEVEL_THREAD:
        return object->type == HWLOC_OBJ_PU;
    case LEVEL_CORE:
        return object->type == HWLOC_OBJ_CORE;
    case LEVEL_LAST_CACHE:
        return hwloc_obj_type_is_dcache(object->type);
    case LEVEL_DOMAIN:
        return object->memory_arity > 0;
    case LEVEL_PACKAGE:
        return object->type == HWLOC_OBJ_PACKAGE;
    }
    return false;
}

/*
 * Going up from a processor never meets a domain that has only memory, such as a GPU's, before the
 * processor's own. In a topology that lacks the level, a thread is a core, and the rest is one.
 */
static hwloc_obj_t part_of(const struct placer *placer, hwloc_obj_t pu, enum level level)
{
    hwloc_obj_t part = level == LEVEL_CORE ? pu : hwloc_get_root_obj(placer->machine->topology);

    for (hwloc_obj_t object = pu; object; object = object->parent) {
        if (!is_at_level(object, level))
            continue;
        part = object;
        if (level != LEVEL_LAST_CACHE)
            break;
    }
    return part;
}

/** List the parts that have processors in @p pool, with neighbours side by side. Returns how many.
 */
static int list_parts(struct placer *placer, hwloc_const_cpuset_t pool, enum level level)
{
    hwloc_obj_t pu = NULL;
    int count = 0;

    while ((pu = hwloc_get_next_obj_by_type(placer->machine->topology, HWLOC_OBJ_PU, pu))) {
        if (!hwloc_bitmap_isset(pool, pu->os_index))
            continue;

        hwloc_obj_t part = part_of(placer, pu, level);
        if (count == 0 || placer->parts[count - 1] != part)
            placer->parts[count++] = part;
    }
    return count;
}

/** Add the processors that @p part has in @p pool to @p out, which has none outside the pool. */
static void add_part(struct placer *placer, hwloc_obj_t part, hwloc_const_cpuset_t pool,
                     hwloc_cpuset_t out)
{
    if (hwloc_bitmap_or(out, out, part->cpuset) != 0 || hwloc_bitmap_and(out, out, pool) != 0)
        placer->is_out_of_memory = true;
}

/** Add the allowed processors of every part that @p set touches to @p out. */
static void widen(struct placer *placer, hwloc_const_cpuset_t set, enum level level,
                  hwloc_cpuset_t out)
{
    for (int i = 0, count = list_parts(placer, set, level); i < count; i++)
        add_part(placer, placer->parts[i], placer->machine->allowed, out);
}

/** Take an even share of the parts of @p pool. Returns false if there are too few to go round. */
static bool take_share(struct placer *placer, hwloc_const_cpuset_t pool, enum level level,
                       struct turn turn, hwloc_cpuset_t out)
{
    int count = list_parts(placer, pool, level);
    int each = count / turn.count, spare = count % turn.count;
    int first = turn.index * each + MIN(turn.index, spare);

    if (each == 0)
        return false;
    for (int i = 0; i < each + (turn.index < spare); i++)
        add_part(placer, placer->parts[first + i], pool, out);
    return true;
}

/** Take one part, with others. Each part gets takers in proportion to its processors in @p pool. */
static void take_shared_part(struct placer *placer, hwloc_const_cpuset_t pool, enum level level,
                             struct turn turn, hwloc_cpuset_t out)
{
    int threads = list_parts(placer, pool, LEVEL_THREAD);
    int middle = (2 * turn.index + 1) * threads / (2 * turn.count);

    if (threads > 0)
        add_part(placer, part_of(placer, placer->parts[middle], level), pool, out);
}

static void take_cores(struct placer *placer, hwloc_const_cpuset_t pool, struct turn turn,
                       hwloc_cpuset_t out)
{
    if (!take_share(placer, pool, LEVEL_CORE, turn, out) &&
        !take_share(placer, pool, LEVEL_THREAD, turn, out))
        take_shared_part(placer, pool, LEVEL_THREAD, turn, out);
}

static int weight_within(hwloc_obj_t part, hwloc_const_cpuset_t pool)
{
    int weight = 0;

    for (int cpu = -1; (cpu = hwloc_bitmap_next(part->cpuset, cpu)) >= 0;)
        weight += hwloc_bitmap_isset(pool, (unsigned)cpu);
    return weight;
}

/* The caches that have the most usable processors go first. */
static void take_cache(struct placer *placer, hwloc_const_cpuset_t pool, struct turn turn,
                       hwloc_cpuset_t out)
{
    int count = list_parts(placer, pool, LEVEL_LAST_CACHE);

    for (int i = 0; i < count; i++) {
        int weight = weight_within(placer->parts[i], pool), ahead = 0;

        for (int j = 0; j < count; j++)
            ahead += weight_within(placer->parts[j], pool) + (j < i) > weight;
        if (ahead == turn.index % count)
            add_part(placer, placer->parts[i], pool, out);
    }
}

static struct turn turn_among_equals(const struct placer *placer, const hwloc_cpuset_t *sets,
                                     int slot)
{
    struct turn turn = {0, 1};

    for (int other = 0; other < placer->slots; other++) {
        if (other != slot && hwloc_bitmap_isequal(sets[other], sets[slot])) {
            turn.index += other < slot;
            turn.count++;
        }
    }
    return turn;
}

static void assign_domains(struct placer *placer)
{
    const struct machine *machine = placer->machine;

    for (int slot = 0; slot < placer->slots; slot++) {
        hwloc_obj_t around =
            slot < machine->gpu_count ? machine->gpus[slot] : hwloc_get_root_obj(machine->topology);

        while (around->parent && !hwloc_bitmap_intersects(around->cpuset, machine->allowed))
            around = around->parent;
        widen(placer, around->cpuset, LEVEL_DOMAIN, placer->nearby[slot]);
    }
    for (int slot = 0; slot < placer->slots; slot++) {
        struct turn turn = turn_among_equals(placer, placer->nearby, slot);

        if (!take_share(placer, placer->nearby[slot], LEVEL_DOMAIN, turn, placer->domains[slot]))
            take_shared_part(placer, placer->nearby[slot], LEVEL_DOMAIN, turn,
                             placer->domains[slot]);
    }
}

/** Whether every rank has a GPU, and can have whole cores near it that no other rank may get. */
static bool gpus_have_own_cores(struct placer *placer)
{
    hwloc_cpuset_t *nearby = placer->nearby;

    if (placer->slots > placer->machine->gpu_count)
        return false;
    for (int rank = 0; rank < placer->slots; rank++) {
        if (list_parts(placer, nearby[rank], LEVEL_CORE) <
            turn_among_equals(placer, nearby, rank).count)
            return false;
        for (int other = 0; other < rank; other++) {
            if (hwloc_bitmap_intersects(nearby[other], nearby[rank]) &&
                !hwloc_bitmap_isequal(nearby[other], nearby[rank]))
                return false;
        }
    }
    return true;
}

/* Divides the whole machine, and lets each rank with a GPU swap its share for one near the GPU. */
static void divide_all_cores(struct placer *placer, hwloc_cpuset_t *sets)
{
    int ranks = placer->slots, with_gpu = MIN(ranks, placer->machine->gpu_count);

    for (int rank = 0; rank < ranks; rank++)
        take_cores(placer, placer->machine->allowed, (struct turn){rank, ranks}, sets[rank]);
    for (int rank = 0; rank < with_gpu; rank++) {
        hwloc_const_cpuset_t wanted = placer->nearby[rank];

        for (int other = 0; other < ranks && !hwloc_bitmap_isincluded(sets[rank], wanted);
             other++) {
            hwloc_cpuset_t offered = sets[other];
            bool is_settled = other < with_gpu &&
                              hwloc_bitmap_isincluded(offered, placer->nearby[other]) &&
                              !hwloc_bitmap_isincluded(sets[rank], placer->nearby[other]);

            if (!is_settled && hwloc_bitmap_isincluded(offered, wanted)) {
                sets[other] = sets[rank];
                sets[rank] = offered;
            }
        }
    }
}

static void place_rank(struct placer *placer, enum binding binding, int rank, hwloc_cpuset_t out)
{
    hwloc_const_cpuset_t domain = placer->domains[rank];

    switch (binding) {
    case BIND_CORE:
        take_cores(placer, placer->nearby[rank], turn_among_equals(placer, placer->nearby, rank),
                   out);
        break;
    case BIND_NUMA:
        widen(placer, domain, LEVEL_THREAD, out);
        break;
    case BIND_SOCKET:
        widen(placer, domain, LEVEL_PACKAGE, out);
        break;
    case BIND_EXCLUSIVE:
        take_cores(placer, domain, turn_among_equals(placer, placer->domains, rank), out);
        break;
    case BIND_CORE_COMPLEX:
        take_cache(placer, domain, turn_among_equals(placer, placer->domains, rank), out);
        break;
    case BIND_NONE:
        assert(false);
    }
}

static void place_ranks(struct placer *placer, enum binding binding, int ranks,
                        hwloc_cpuset_t *sets)
{
    assign_domains(placer);
    if (binding == BIND_CORE && !gpus_have_own_cores(placer)) {
        divide_all_cores(placer, sets);
        return;
    }
    for (int rank = 0; rank < ranks; rank++)
        place_rank(placer, binding, rank, sets[rank]);
}

static hwloc_cpuset_t *new_sets(int count)
{
    hwloc_cpuset_t *sets = calloc((size_t)count, sizeof(hwloc_cpuset_t));

    for (int i = 0; sets && i < count; i++) {
        sets[i] = hwloc_bitmap_alloc();
        if (!sets[i]) {
            placement_free(sets, i);
            return NULL;
        }
    }
    return sets;
}

enum rdzv_status placement_new(const struct machine *machine, enum binding binding, int ranks,
                               hwloc_cpuset_t **out)
{
    /* torchrun divides a domain among its GPUs, whether or not each has a rank. */
    int slots = binding == BIND_EXCLUSIVE ? MAX(ranks, machine->gpu_count) : ranks;
    int threads = hwloc_get_nbobjs_by_type(machine->topology, HWLOC_OBJ_PU);
    struct placer placer = {
        .machine = machine,
        .slots = slots,
        .nearby = new_sets(slots),
        .domains = new_sets(slots),
        .parts = calloc((size_t)threads, sizeof(hwloc_obj_t)),
    };
    hwloc_cpuset_t *sets = new_sets(ranks);

    placer.is_out_of_memory = !sets || !placer.nearby || !placer.domains || !placer.parts;
    if (!placer.is_out_of_memory)
        place_ranks(&placer, binding, ranks, sets);
    free(placer.parts);
    placement_free(placer.domains, slots);
    placement_free(placer.nearby, slots);
    if (placer.is_out_of_memory) {
        placement_free(sets, ranks);
        return rdzv_fail_nomem("the ranks' sets of processors");
    }
    *out = sets;
    return RDZV_OK;
}

void placement_free(hwloc_cpuset_t *sets, int ranks)
{
    for (int rank = 0; sets && rank < ranks; rank++)
        hwloc_bitmap_free(sets[rank]);
    free(sets);
}

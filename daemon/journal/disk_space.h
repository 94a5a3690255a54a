/* SPDX-License-Identifier: MIT */
/*
 * The journal's share of the disk. Two files have space allocated past their ends: the journal, for
 * the next commands, and an empty spare, which the next compaction writes its snapshot into. The
 * state grows only while a snapshot would fit in each, so that the two can always change places.
 */
#pragma once

#include "daemon/core/state.h"

struct disk_space {
    const struct core *core;
    int folder, journal;           /* Borrowed. */
    int spare;                     /* -1 if it could not be created. */
    uint64_t in_journal, in_spare; /* Their allocated bytes. */
    uint64_t free;                 /* On the volume, when it was last asked. */
    size_t refused_size;   /* Of the last command that was refused; 0 once there is room again. */
    bool had_failed_write; /* For lack of space, since the last snapshot. The caller sets it. */

    /* The journal's size, counting what is on its way there, is split in two. */
    uint64_t snapshot_size, commands_size;
    uint64_t snapshot_excess; /* By how much that snapshot was larger than the state in memory. */
    uint64_t commands_at_snapshot, memory_at_snapshot; /* Of the one that is being written. */
};

/** Open the spare, and find what both files have. It allocates nothing. */
void disk_space_open(struct disk_space *space, const struct core *core, int folder, int journal,
                     uint64_t snapshot_size);

void disk_space_close(struct disk_space *space);

/** After a compaction, whether or not it succeeded: find again what the files have. */
void disk_space_measure(struct disk_space *space);

/** Whether a snapshot fits in the spare. It allocates more if it must. */
bool disk_space_secure_spare(struct disk_space *space);

/** Whether all that was recorded fits in the journal. It allocates more if it must. */
bool disk_space_fits_commands(struct disk_space *space);

/**
 * Make room for a command of @p size bytes, or refuse it with RDZV_ERR_LIMIT. One that is admitted
 * may still not fit in the journal, and must then be stored by a compaction.
 */
enum rdzv_status disk_space_admit(struct disk_space *space, size_t size, bool frees);

/** @param compact_after The setting. A volume that is short of space does not wait for it. */
bool disk_space_wants_compaction(const struct disk_space *space, uint64_t compact_after);

/**
 * Do what can be done for a snapshot that is about to be written.
 * @param has_gap The journal will not be appended to again, so what it has not used may go.
 */
void disk_space_prepare_snapshot(struct disk_space *space, bool has_gap);

/** That snapshot, of @p size bytes, now begins the journal. */
void disk_space_adopt_snapshot(struct disk_space *space, uint64_t size);

/** How much a spare needs, for the present state. */
uint64_t disk_space_for_snapshot(const struct disk_space *space);

/** Refuse, with RDZV_ERR_LIMIT, if a snapshot might not fit on the volume. It allocates nothing. */
enum rdzv_status disk_space_check_snapshot(const struct disk_space *space);

/**
 * After a compaction has used the spare, whether or not it succeeded: give back what the journal
 * does not need, and put a new spare of @p size bytes under the same descriptor. It can be slow,
 * and touches no struct disk_space, so that another thread may run it.
 */
void disk_space_renew(int folder, int journal, int spare, uint64_t size);

/** Whether @p error, an errno, says that a file could not grow. */
bool is_lack_of_space(int error);

/* SPDX-License-Identifier: MIT */
/*
 * Preallocates disk space, so that a full disk cannot prevent compaction. The journal has space
 * past its end for the next commands, and an empty spare file has space for the next snapshot. The
 * state may grow only while a snapshot would fit in each file, so the two can always swap roles.
 */
#pragma once

#include "daemon/core/state.h"

struct disk_space {
    const struct core *core;
    int folder, journal;           /* Borrowed. */
    int spare;                     /* -1 if it could not be created. */
    uint64_t in_journal, in_spare; /* The bytes allocated to each file. */
    uint64_t free;                 /* The volume's free bytes, as last measured. */
    size_t refused_size;   /* Of the last command that was refused; 0 once there is room again. */
    bool had_failed_write; /* The caller sets this if a write lacks space. A snapshot clears it. */

    /* The two parts of the journal's size. Commands that are not written yet count too. */
    uint64_t snapshot_size, commands_size;
    uint64_t snapshot_excess; /* By how much that snapshot exceeded the state in memory. */
    uint64_t commands_at_snapshot, memory_at_snapshot; /* When the latest snapshot began. */
};

/** Open the spare, and measure the space of both files. It allocates no space. */
void disk_space_open(struct disk_space *space, const struct core *core, int folder, int journal,
                     uint64_t snapshot_size);

void disk_space_close(struct disk_space *space);

/** Measure the space of both files again. Call it after any compaction, even a failed one. */
void disk_space_measure(struct disk_space *space);

/** Whether a snapshot fits in the spare, after allocating more space if needed. */
bool disk_space_secure_spare(struct disk_space *space);

/** Whether every recorded command fits in the journal, after allocating more space if needed. */
bool disk_space_fits_commands(struct disk_space *space);

/**
 * Make room for a command of @p size bytes, or refuse it with RDZV_ERR_LIMIT. An admitted command
 * may still not fit in the journal, and must then be stored by a compaction.
 */
enum rdzv_status disk_space_admit(struct disk_space *space, size_t size, bool frees);

/** Whether a compaction is due. A volume that is short of space lowers @p compact_after. */
bool disk_space_wants_compaction(const struct disk_space *space, uint64_t compact_after);

/**
 * Find as much space as possible for a snapshot that is about to be written.
 * @param has_gap The journal will not be appended to again, so its unused space may be released.
 */
void disk_space_prepare_snapshot(struct disk_space *space, bool has_gap);

/** Note that the new snapshot, of @p size bytes, now begins the journal. */
void disk_space_adopt_snapshot(struct disk_space *space, uint64_t size);

/** The bytes that the spare needs for a snapshot of the present state. */
uint64_t disk_space_for_snapshot(const struct disk_space *space);

/** Refuse, with RDZV_ERR_LIMIT, if a snapshot might not fit on the volume. It allocates nothing. */
enum rdzv_status disk_space_check_snapshot(const struct disk_space *space);

/**
 * After any compaction has used the spare: release the journal's excess space, and put a new spare
 * of @p size bytes under the same descriptor. This can be slow. It touches no struct disk_space, so
 * that another thread may run it.
 */
void disk_space_renew(int folder, int journal, int spare, uint64_t size);

/** Whether @p error, an errno, says that a file could not grow. */
bool is_lack_of_space(int error);

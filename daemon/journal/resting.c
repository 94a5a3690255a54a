/* SPDX-License-Identifier: MIT */
/* Each port that is resting is one entry. */
#include "daemon/journal/resting.h"

static void archive_resting_port(struct archive *archive, struct loop *loop, uint16_t number)
{
    ARCHIVE(archive, number);
    ARCHIVE(archive, loop->port_free_from_ms[number]);
    ARCHIVE(archive, loop->port_last_owner[number]);
}

void resting_ports_save(struct archive *archive, struct loop *loop)
{
    for (uint32_t number = 1; number <= UINT16_MAX; number++) {
        if (loop->port_free_from_ms[number] > loop->core->now_ms) {
            archive_next(archive, ENTRY_RESTING_PORT);
            archive_resting_port(archive, loop, (uint16_t)number);
        }
    }
}

void resting_port_load(struct archive *archive, struct loop *loop)
{
    archive_resting_port(archive, loop, 0);
}

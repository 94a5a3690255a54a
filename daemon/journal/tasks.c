/* SPDX-License-Identifier: MIT */
/* These touch nothing but the task and its files, and allocate no memory. */
#include "daemon/journal/tasks.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/io.h"
#include "daemon/journal/blocks.h"
#include "daemon/journal/disk_space.h"
#include "daemon/journal/state_dir.h"

bool write_block(int fd, struct rdzv_buffer *block)
{
    block_seal(block->data, block->size);
    return rdzv_write_all(fd, block->data, block->size);
}

bool task_append(void *context)
{
    struct task *task = context;

    return write_block(task->journal, &task->block) && fdatasync(task->journal) == 0;
}

bool task_sync(void *context)
{
    return fdatasync(((struct task *)context)->journal) == 0;
}

/* The descriptor keeps its number, since the loop goes on allocating space through it. */
bool task_switch(void *context)
{
    struct task *task = context;
    struct compaction_result *result = &task->compaction;
    int folder = task->folder;
    int error = 0;

    if (!result->error &&
        !(new_journal_copy_tail(task->new_journal, task->journal, &result->copied_to) &&
          new_journal_publish(folder, task->new_journal)))
        result->error = errno;
    if (result->error) {
        new_journal_discard(folder, task->new_journal);
    } else {
        if (fsync(folder) != 0 || dup3(task->new_journal, task->journal, O_CLOEXEC) < 0)
            error = errno;
        close(task->new_journal);
    }
    disk_space_renew(folder, task->journal, task->spare, task->spare_size);
    errno = error;
    return !error;
}

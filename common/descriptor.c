/* SPDX-License-Identifier: MIT */
/* Lists the open descriptors, so that a pthread_atfork() handler can close them in the child. */
#include "common/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* Held from a descriptor's creation until it is listed, so that no fork falls in between. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(descriptors, rdzv_descriptor) open_descriptors;

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static int handlers_error;

bool rdzv_reserve_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) >= 0)
            continue;

        /* open() takes the lowest free number. dup2() could close another thread's new file. */
        int placeholder = open("/dev/null", O_PATH | O_CLOEXEC);
        if (placeholder < 0)
            return false;
        if (placeholder > STDERR_FILENO)
            close(placeholder);
    }
    return true;
}

static void lock_list(void)
{
    pthread_mutex_lock(&list_lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&list_lock);
}

static void close_all_in_child(void)
{
    struct rdzv_descriptor *descriptor;

    LIST_FOREACH (descriptor, &open_descriptors, entry) {
        close(descriptor->fd);
        descriptor->fd = -1;
    }
    LIST_INIT(&open_descriptors);
    unlock_list();
}

static void install_handlers(void)
{
    handlers_error = pthread_atfork(lock_list, unlock_list, close_all_in_child);
}

/** On success the list is locked, and the caller must call list_and_unlock(). */
static bool begin_opening(struct rdzv_descriptor *descriptor)
{
    descriptor->fd = -1;
    pthread_once(&handlers_once, install_handlers);
    if (handlers_error) {
        errno = handlers_error;
        return false;
    }
    if (!rdzv_reserve_standard_descriptors())
        return false;
    lock_list();
    return true;
}

static bool list_and_unlock(struct rdzv_descriptor *descriptor, int fd)
{
    descriptor->fd = fd;
    if (fd >= 0)
        LIST_INSERT_HEAD(&open_descriptors, descriptor, entry);
    unlock_list();
    return fd >= 0;
}

bool rdzv_descriptor_open_socket(struct rdzv_descriptor *descriptor, int family)
{
    return begin_opening(descriptor) &&
           list_and_unlock(descriptor,
                           socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool rdzv_descriptor_open_eventfd(struct rdzv_descriptor *descriptor)
{
    return begin_opening(descriptor) &&
           list_and_unlock(descriptor, eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
}

bool rdzv_descriptor_adopt(struct rdzv_descriptor *descriptor, int fd)
{
    if (begin_opening(descriptor))
        return list_and_unlock(descriptor, fd);
    if (fd >= 0)
        close(fd);
    return false;
}

void rdzv_descriptor_close(struct rdzv_descriptor *descriptor)
{
    if (descriptor->fd < 0)
        return;
    lock_list();
    LIST_REMOVE(descriptor, entry);
    close(descriptor->fd);
    descriptor->fd = -1;
    unlock_list();
}

bool rdzv_raise_descriptor_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0;
}

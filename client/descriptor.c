/* SPDX-License-Identifier: MIT */
/* Keeps a list of the open descriptors, for a fork handler that closes them in the child. */
#include "client/descriptor.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

/* Held from a descriptor's creation until it is listed, so that no fork falls in between. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(descriptors, rdzv_descriptor) open_descriptors;

static pthread_once_t handlers_once = PTHREAD_ONCE_INIT;
static int handlers_error;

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

/* AF_UNSPEC makes an eventfd. */
static bool open_listed(struct rdzv_descriptor *descriptor, int family)
{
    pthread_once(&handlers_once, install_handlers);
    if (handlers_error) {
        descriptor->fd = -1;
        errno = handlers_error;
        return false;
    }

    lock_list();
    descriptor->fd = family == AF_UNSPEC
                         ? eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)
                         : socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor->fd >= 0)
        LIST_INSERT_HEAD(&open_descriptors, descriptor, entry);
    unlock_list();
    return descriptor->fd >= 0;
}

bool rdzv_descriptor_open_socket(struct rdzv_descriptor *descriptor, int family)
{
    return open_listed(descriptor, family);
}

bool rdzv_descriptor_open_eventfd(struct rdzv_descriptor *descriptor)
{
    return open_listed(descriptor, AF_UNSPEC);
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

/* SPDX-License-Identifier: MIT */
/* A target's own end of a Unix socket. It never blocks, since the other end runs in this thread. */
#pragma once

#include "common/address.h"
#include "common/buffer.h"

/** All zeroes is a closed endpoint. */
struct endpoint {
    int fd;
    bool is_open;
    bool is_deaf;   /* It leaves its input in the socket. */
    bool has_ended; /* The other end has closed. */
    struct rdzv_buffer input, output;
};

/** Listen on an abstract address of the kernel's choice, which @p text receives. */
int listen_anywhere(char text[RDZV_ADDRESS_TEXT_MAX], int flags);

/** Replace the endpoint's socket with @p fd. */
void endpoint_adopt(struct endpoint *endpoint, int fd);

/** Replace it with one of a new pair. Hands over the other, which is non-blocking. */
int endpoint_pair(struct endpoint *endpoint);

/** Send the output and receive input, as far as possible. Returns whether anything happened. */
bool endpoint_exchange(struct endpoint *endpoint);

/** Send what fits, and close. */
void endpoint_close(struct endpoint *endpoint);

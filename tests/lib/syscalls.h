/* SPDX-License-Identifier: MIT */
/* Faults in system calls, for root's test and every process that it starts afterwards. */
#pragma once

#include <stdint.h>

/** Make @p call fail with @p error whenever its argument number @p argument is @p value. */
void make_call_fail(uint32_t call, uint32_t argument, uint32_t value, uint32_t error);

/** As under gVisor, where the kernel cannot say which user a TCP socket has. */
void remove_netlink(void);

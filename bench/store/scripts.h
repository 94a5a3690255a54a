/* SPDX-License-Identifier: MIT */
/* The scripts of native.c and peers.c. */
#pragma once

#include "bench/store/player.h"

script_fn native_add, native_start, native_all_gather, native_resume, native_heartbeat,
    native_relay_hello;
script_fn native_keys, native_waiters, native_jobs, native_value;
script_fn torch_add, torch_storm, torch_all_gather;
script_fn valkey_add;

/* SPDX-License-Identifier: MIT */
/* The daemon's settings. One table serves the flags, the file, --help and rdzv_server_set(). */
#pragma once

#include "daemon/core/state.h"

struct text_list {
    char **items;
    size_t count;
};

/** All zeroes leaves the choice to the kernel. */
struct port_range {
    uint16_t first, last;
};

enum sync_policy {
    SYNC_ALWAYS,
    SYNC_INTERVAL,
    SYNC_NEVER
};

struct settings {
    struct text_list listen;
    char *metrics_listen;
    char *advertise;
    char *key_file;
    char *admin_group;
    bool insecure;
    bool own_user_only;
    enum rdzv_log_level log_level;
    uint64_t stuck_after_ms;
    uint64_t greeting_timeout_ms;
    struct text_list torch_listen;
    struct text_list torch_allow;
    struct port_range torch_ports;
    uint64_t torch_port_rest_ms;
    char *state_dir;
    enum sync_policy sync;
    uint64_t compact_after;
    bool salvage;
    bool standby;
    struct core_settings core;
};

struct setting;

enum setting_trait {
    IS_LIST = 1,     /* The field is a struct text_list. */
    MAY_BE_NONE = 2, /* "none" empties the field, which is a list or an allocated text. */
};

struct setting_type {
    const char *placeholder; /* For --help. NULL for a switch, whose flag needs no value. */
    enum rdzv_status (*parse)(const struct setting *setting, const char *text, void *field);
    unsigned traits;
};

/** Where a value is stored in struct settings. */
struct setting_field {
    size_t offset, size;
    bool is_live; /* The value is read on each use, so a reload can change it. */
};

struct setting {
    const char *name;
    const struct setting_type *type;
    struct setting_field field;
    const char *initial; /* The default, or NULL if that is not a fixed text. */
    uint64_t min, max;   /* The range of a numeric setting. */
    const char *help;
};

extern const struct setting setting_table[];
extern const size_t setting_count;

void settings_init(struct settings *settings);

/** Returns NULL, and sets the thread's error detail, if no setting has that name. */
const struct setting *setting_find(const char *name);

static inline void *settings_field(struct settings *settings, const struct setting *setting)
{
    return (char *)settings + setting->field.offset;
}

/** Parse and store a value; a list gains an item. On failure nothing changes. */
enum rdzv_status settings_set(struct settings *settings, const char *name, const char *value);

void settings_free(struct settings *settings);

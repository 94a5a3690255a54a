/* SPDX-License-Identifier: MIT */
/* Merges the flags and the file into the settings, at the start and on each reload. */
#include "daemon/main/config.h"

#include <sys/stat.h>

#include "common/error.h"
#include "common/text.h"
#include "daemon/main/config_file.h"
#include "daemon/main/standby_checks.h"

static enum rdzv_status load(const struct config *config, struct overrides *file,
                             struct settings *settings)
{
    enum rdzv_status status = config->path ? config_file_read(config->path, file) : RDZV_OK;

    if (status == RDZV_OK)
        status = overrides_apply(file, &config->flags, settings);
    if (status == RDZV_OK)
        status = overrides_apply(&config->flags, NULL, settings);
    return status;
}

enum rdzv_status config_load(struct config *config, struct settings *settings)
{
    enum rdzv_status status = load(config, &config->file_at_start, settings);

    return status == RDZV_OK && settings->standby ? standby_check_settings(settings) : status;
}

/* Swapping, and not copying, frees whatever the old value owns along with the fresh settings. */
static void swap_bytes(uint8_t *a, uint8_t *b, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        uint8_t saved = a[i];

        a[i] = b[i];
        b[i] = saved;
    }
}

static void update(const struct config *config, const struct overrides *file,
                   struct settings *fresh, struct settings *running, const struct logger *logger)
{
    for (size_t i = 0; i < setting_count; i++) {
        const struct setting *setting = &setting_table[i];
        void *wanted = settings_field(fresh, setting);
        void *current = settings_field(running, setting);

        if (overrides_next(&config->flags, setting, NULL) ||
            memcmp(wanted, current, setting->field.size) == 0)
            continue;
        if (setting->field.is_live)
            swap_bytes(wanted, current, setting->field.size);
        else if (!overrides_equal(file, &config->file_at_start, setting))
            log_line(logger, RDZV_LOG_WARNING, "%s keeps its value: changing it needs a restart",
                     setting->name);
    }
}

/* Reading a pipe again would block the loop, or give no lines and so reset every setting. */
static enum rdzv_status check_rereadable(const char *path)
{
    struct stat file;

    if (!path)
        return rdzv_fail(RDZV_ERR_INVALID, "there is no file to read: start rdzvd with --config");
    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode))
        return rdzv_fail(RDZV_ERR_INVALID, "%s is not a regular file",
                         RDZV_ESCAPED(rdzv_str(path)));
    return RDZV_OK;
}

enum rdzv_status config_reload(const struct config *config, struct settings *settings,
                               const struct logger *logger)
{
    struct overrides file = {0};
    struct settings fresh;
    enum rdzv_status status = check_rereadable(config->path);

    settings_init(&fresh);
    if (status == RDZV_OK)
        status = load(config, &file, &fresh);
    if (status == RDZV_OK && settings->standby)
        status = standby_check_settings(&fresh);
    if (status == RDZV_OK)
        update(config, &file, &fresh, settings, logger);
    settings_free(&fresh);
    overrides_free(&file);
    return status;
}

void config_free(struct config *config)
{
    overrides_free(&config->flags);
    overrides_free(&config->file_at_start);
}

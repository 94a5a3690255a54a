/* SPDX-License-Identifier: MIT */
/* The commands that work inside a job: keys, queues and the barrier. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/text.h"
#include "common/units.h"
#include "tools/store-cli/commands.h"

/* A string if the bytes are UTF-8, and otherwise {"hex": "..."}. NULL if memory runs out. */
static json_t *value_to_json(const struct rdzv_value *value)
{
    static const char digits[] = "0123456789abcdef";

    if (!value->data)
        return json_null();

    json_t *json = json_stringn(value->data, value->size);
    char *hex = json ? NULL : malloc(2 * value->size + 1);
    if (!hex)
        return json;
    for (size_t i = 0; i < value->size; i++) {
        hex[2 * i] = digits[(uint8_t)value->data[i] >> 4];
        hex[2 * i + 1] = digits[value->data[i] & 0xf];
    }
    json = json_pack("{ss%}", "hex", hex, 2 * value->size);
    free(hex);
    return json;
}

/* Takes ownership of @p value. */
static void set_field(struct cli *cli, const char *name, json_t *value)
{
    if (!cli->document)
        cli->document = json_object();
    if (json_object_set_new(cli->document, name, value) < 0)
        cli->text.failed = true;
}

static void show_value(struct cli *cli, const struct rdzv_value *value)
{
    if (cli->json) {
        set_field(cli, "value", value_to_json(value));
    } else if (value->data) {
        rdzv_buffer_append(&cli->text, value->data, value->size);
        if (isatty(STDOUT_FILENO))
            rdzv_buffer_append(&cli->text, "\n", 1);
    }
}

static void show_boolean(struct cli *cli, const char *field, bool truth)
{
    cli->is_false = !truth;
    if (cli->json)
        set_field(cli, field, json_boolean(truth));
}

enum rdzv_status cli_set(struct cli *cli)
{
    return rdzv_set(cli->client, cli->args[0], cli->args[1]);
}

enum rdzv_status cli_get(struct cli *cli)
{
    struct rdzv_value value;
    enum rdzv_status status =
        cli->options[OPTION_WAIT]
            ? rdzv_get_wait(cli->client, cli->args[0], NULL, cli->wait_ms, &value)
            : rdzv_get(cli->client, cli->args[0], &value);

    show_value(cli, &value);
    rdzv_value_free(&value);
    return status;
}

enum rdzv_status cli_prepare_add(struct cli *cli)
{
    return rdzv_parse_int(cli->args[1].data, INT64_MIN, INT64_MAX, &cli->delta);
}

enum rdzv_status cli_add(struct cli *cli)
{
    int64_t sum;
    enum rdzv_status status = rdzv_add(cli->client, cli->args[0], cli->delta, &sum);

    if (status != RDZV_OK)
        return status;
    if (cli->json)
        set_field(cli, "value", json_integer(sum));
    else
        rdzv_buffer_printf(&cli->text, "%" PRId64 "\n", sum);
    return RDZV_OK;
}

enum rdzv_status cli_wait(struct cli *cli)
{
    return rdzv_wait(cli->client, cli->args, cli->arg_count, NULL, cli->wait_ms);
}

enum rdzv_status cli_check(struct cli *cli)
{
    bool present;
    enum rdzv_status status = rdzv_check(cli->client, cli->args, cli->arg_count, &present);

    show_boolean(cli, "present", present);
    return status;
}

enum rdzv_status cli_del(struct cli *cli)
{
    return rdzv_delete(cli->client, cli->args[0]);
}

enum rdzv_status cli_append(struct cli *cli)
{
    return rdzv_append(cli->client, cli->args[0], cli->args[1]);
}

enum rdzv_status cli_prepare_cas(struct cli *cli)
{
    if (cli->arg_count != (cli->options[OPTION_ABSENT] ? 2 : 3))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "give either EXPECTED or --absent; usage: store-cli cas %s",
                         cli->command->usage);
    return RDZV_OK;
}

enum rdzv_status cli_cas(struct cli *cli)
{
    const struct rdzv_bytes *expected = cli->options[OPTION_ABSENT] ? NULL : &cli->args[1];
    struct rdzv_value current;
    bool stored;
    enum rdzv_status status = rdzv_compare_set(cli->client, cli->args[0], expected,
                                               cli->args[cli->arg_count - 1], &stored, &current);

    show_boolean(cli, "stored", stored);
    show_value(cli, &current);
    rdzv_value_free(&current);
    return status;
}

enum rdzv_status cli_push(struct cli *cli)
{
    return rdzv_push(cli->client, cli->args[0], cli->args[1]);
}

enum rdzv_status cli_pop(struct cli *cli)
{
    enum rdzv_status status =
        cli->options[OPTION_WAIT]
            ? rdzv_pop_wait(cli->client, cli->args[0], NULL, cli->wait_ms, &cli->popped)
            : rdzv_pop(cli->client, cli->args[0], &cli->popped);

    show_value(cli, &cli->popped);
    return status;
}

static void show_key(struct rdzv_buffer *out, const struct rdzv_value *key)
{
    size_t capacity = 4 * key->size + 4; /* Enough that nothing is cut off. */

    if (!rdzv_buffer_reserve(out, capacity))
        return;
    out->size += strlen(
        rdzv_escape((char *)out->data + out->size, capacity, rdzv_mem(key->data, key->size)));
    rdzv_buffer_append(out, "\n", 1);
}

enum rdzv_status cli_keys(struct cli *cli)
{
    struct rdzv_bytes prefix = cli->arg_count > 0 ? cli->args[0] : rdzv_str("");
    struct rdzv_value *keys;
    size_t count;
    enum rdzv_status status = rdzv_list_keys(cli->client, prefix, &keys, &count);
    json_t *list = cli->json ? json_array() : NULL;

    for (size_t i = 0; i < count; i++) {
        if (!cli->json)
            show_key(&cli->text, &keys[i]);
        else if (json_array_append_new(list, value_to_json(&keys[i])) < 0)
            cli->text.failed = true;
    }
    if (cli->json)
        set_field(cli, "keys", list);
    rdzv_values_free(keys);
    return status;
}

/* With neither option, the library takes both from the launcher's variables. */
enum rdzv_status cli_prepare_barrier(struct cli *cli)
{
    const char *rank_text = cli->options[OPTION_RANK];
    const char *size_text = cli->options[OPTION_SIZE];
    int64_t rank = 0;
    int64_t size = 0;

    if (!rank_text != !size_text)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "--rank and --size go together; usage: store-cli barrier %s",
                         cli->command->usage);
    if (size_text && rdzv_parse_int(size_text, 1, INT32_MAX, &size) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID, "--size: %s", rdzv_errmsg());
    if (rank_text && rdzv_parse_int(rank_text, 0, size - 1, &rank) != RDZV_OK)
        return rdzv_fail(RDZV_ERR_INVALID, "--rank: %s", rdzv_errmsg());

    cli->group = (struct rdzv_group_options)RDZV_GROUP_OPTIONS_INIT;
    cli->group.name = cli->args[0].data;
    cli->group.rank = (int)rank;
    cli->group.group_size = (int)size;
    return RDZV_OK;
}

/* A join is a barrier: it returns when all have joined, and the next starts a new generation. */
enum rdzv_status cli_barrier(struct cli *cli)
{
    struct rdzv_group *group;

    cli->group.timeout_ms = cli->wait_ms;

    enum rdzv_status status = rdzv_group_join(cli->client, &cli->group, &group);
    return status == RDZV_OK ? rdzv_group_leave(group) : status;
}

/* SPDX-License-Identifier: MIT */
/* Scripts in the protocols of PyTorch's TCPStore and of Valkey. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>

#include "bench/store/scripts.h"
#include "daemon/proto/torch.h"

static void put_byte(struct rdzv_buffer *out, uint8_t byte)
{
    rdzv_buffer_append(out, &byte, 1);
}

static void put_number(struct rdzv_buffer *out, uint64_t number)
{
    uint8_t bytes[8];

    rdzv_store_u64(bytes, number);
    rdzv_buffer_append(out, bytes, sizeof(bytes));
}

static void put_key(struct rdzv_buffer *out, const char *prefix, uint32_t number)
{
    char key[48];
    int size = snprintf(key, sizeof(key), "/%s/%u", prefix, number);

    put_number(out, (uint64_t)size);
    rdzv_buffer_append(out, key, (size_t)size);
}

static void put_part(struct rdzv_buffer *out, uint32_t rank)
{
    uint8_t part[PART_SIZE];

    fill_part(part, rank);
    put_number(out, sizeof(part));
    rdzv_buffer_append(out, part, sizeof(part));
}

static void greet(struct player *player)
{
    rdzv_buffer_append(&player->request, TORCH_GREETING, TORCH_GREETING_SIZE);
    put_byte(&player->request, TORCH_PING);
    rdzv_buffer_append(&player->request, "ping", 4);
    rdzv_buffer_append(&player->expected, "ping", 4);
}

/* It has no reply, so it travels with the next request. */
static void set_own_part(struct player *player)
{
    put_byte(&player->request, TORCH_SET);
    put_key(&player->request, "part", player->index);
    put_part(&player->request, player->index);
}

bool torch_add(struct player *player, const struct plan *plan)
{
    if (player->step == 0)
        greet(player);
    for (uint32_t i = 1; player->step > 0 && player->step <= plan->rounds && i <= plan->depth;
         i++) {
        put_byte(&player->request, TORCH_ADD);
        put_key(&player->request, "counter", player->index);
        put_number(&player->request, 1);
        put_number(&player->expected, (uint64_t)(player->step - 1) * plan->depth + i);
    }
    return player->step <= plan->rounds;
}

/* Connect, set a part, fetch rank 0's, and pass a barrier. */
bool torch_storm(struct player *player, const struct plan *plan)
{
    struct rdzv_buffer *out = &player->request;

    if (player->step == 0) {
        greet(player);
    } else if (player->step == 1) {
        set_own_part(player);
        put_byte(out, TORCH_WAIT);
        put_number(out, 1);
        put_key(out, "part", 0);
        put_byte(&player->expected, 0);
    } else if (player->step == 2) {
        put_byte(out, TORCH_GET);
        put_key(out, "part", 0);
        put_part(&player->expected, 0);
    } else if (player->step == 3) {
        put_byte(out, TORCH_BARRIER);
        put_key(out, "barrier", 0);
        put_number(out, plan->clients);
        put_byte(&player->expected, 0);
    }
    return player->step <= 3;
}

/* Set a part, wait for all of them, and fetch them. */
bool torch_all_gather(struct player *player, const struct plan *plan)
{
    static struct rdzv_buffer keys, parts;

    if (keys.size == 0) {
        put_number(&keys, plan->clients);
        for (uint32_t rank = 0; rank < plan->clients; rank++) {
            put_key(&keys, "part", rank);
            put_part(&parts, rank);
        }
        if (keys.failed || parts.failed)
            errx(1, "out of memory");
    }
    if (player->step == 0) {
        greet(player);
    } else if (player->step == 1) {
        set_own_part(player);
        put_byte(&player->request, TORCH_WAIT);
        rdzv_buffer_append(&player->request, keys.data, keys.size);
        put_byte(&player->expected, 0);
    } else if (player->step == 2) {
        put_byte(&player->request, TORCH_MULTI_GET);
        rdzv_buffer_append(&player->request, keys.data, keys.size);
        player->tail = rdzv_mem(parts.data, parts.size);
    }
    return player->step <= 2;
}

bool valkey_add(struct player *player, const struct plan *plan)
{
    char key[32];
    int key_size = snprintf(key, sizeof(key), "counter/%u", player->index);

    for (uint32_t i = 1; player->step < plan->rounds && i <= plan->depth; i++) {
        rdzv_buffer_printf(&player->request, "*3\r\n$6\r\nINCRBY\r\n$%d\r\n%s\r\n$1\r\n1\r\n",
                           key_size, key);
        rdzv_buffer_printf(&player->expected, ":%" PRIu64 "\r\n",
                           (uint64_t)player->step * plan->depth + i);
    }
    return player->step < plan->rounds;
}

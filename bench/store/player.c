/* SPDX-License-Identifier: MIT */
/* A reply is checked as its bytes arrive, so none is ever stored. */
#include "bench/store/player.h"

#include <err.h>
#include <netinet/in.h>

#include "common/text.h"

void fill_part(uint8_t part[PART_SIZE], uint32_t rank)
{
    for (size_t i = 0; i < PART_SIZE; i += sizeof(uint32_t))
        rdzv_store_u32(part + i, rank * 2654435761U + (uint32_t)i + 1);
}

static void begin_exchange(struct player *player, struct game *game)
{
    player->expected.size = player->unknown = player->tail.size = player->relay_greeting.size = 0;
    player->received = 0;
    if (!game->script(player, game->plan)) {
        game->finished++;
        return;
    }
    if (game->to_echo) {
        player->expected.size = player->unknown = 0;
        player->tail = rdzv_mem(player->request.data, player->request.size);
    }
    if (player->request.failed || player->expected.failed)
        errx(1, "out of memory");
    player->step++;
}

void player_start(struct player *player, struct game *game)
{
    player->step = 0;
    begin_exchange(player, game);
}

void player_receive(struct player *player, struct game *game, struct rdzv_bytes bytes)
{
    const struct rdzv_bytes parts[] = {
        player->relay_greeting,
        {NULL, player->relay_greeting.size > 0 ? sizeof(struct sockaddr_in) : 0},
        {player->expected.data, player->expected.size},
        {NULL, player->unknown},
        player->tail,
    };
    size_t start = 0;

    if (bytes.size == 0)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(parts); start += parts[i++].size) {
        size_t at = player->received - start;

        if (bytes.size == 0 || at >= parts[i].size)
            continue;

        size_t length = MIN(bytes.size, parts[i].size - at);
        if (!parts[i].data)
            memcpy(player->learnt + at, bytes.data, length);
        else if (memcmp((const uint8_t *)parts[i].data + at, bytes.data, length) != 0)
            errx(1, "client %u got a wrong reply in exchange %u: \"%s\"", player->index,
                 player->step, RDZV_ESCAPED(bytes));
        player->received += length;
        bytes = rdzv_mem((const uint8_t *)bytes.data + length, bytes.size - length);
    }
    if (bytes.size > 0)
        errx(1, "client %u got %zu bytes too many in exchange %u", player->index, bytes.size,
             player->step);
    if (player->received == start)
        begin_exchange(player, game);
}

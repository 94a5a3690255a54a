/* SPDX-License-Identifier: MIT */
/* Uses all three libraries. CI builds it as C and as C++ against an installation. */
#include <rdzv/coll.h>
#include <rdzv/server.h>
#include <stdio.h>
#include <stdlib.h>

static void require(enum rdzv_status status, const char *(*detail)(void))
{
    if (status == RDZV_OK)
        return;
    fprintf(stderr, "%s\n", detail());
    exit(EXIT_FAILURE);
}

static bool exchange_with_self(struct rdzv_client *client)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_group *world;
    struct rdzv_comm *comm;
    int sent = 42, received = 0;

    options.group_size = 1;
    require(rdzv_group_join(client, &options, &world), rdzv_errmsg);
    require(rdzv_comm_new(world, NULL, &comm), rdzv_errmsg);
    require(rdzv_all_to_all(comm, &sent, &received, sizeof(sent), NULL), rdzv_errmsg);
    require(rdzv_comm_wait(comm, NULL, RDZV_DEFAULT_TIMEOUT), rdzv_errmsg);
    require(rdzv_comm_free(comm), rdzv_errmsg);
    require(rdzv_group_leave(world), rdzv_errmsg);
    return received == sent;
}

int main(void)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_server *server;
    struct rdzv_client *client;

    require(rdzv_server_new(NULL, &server), rdzv_server_errmsg);
    require(rdzv_server_set(server, "listen", "127.0.0.1:0"), rdzv_server_errmsg);
    require(rdzv_server_start(server), rdzv_server_errmsg);
    options.endpoint = rdzv_server_endpoint(server, 0);
    require(rdzv_client_new(&options, &client), rdzv_errmsg);
    require(rdzv_client_connect(client), rdzv_errmsg);

    bool right = exchange_with_self(client);
    rdzv_client_free(client);
    rdzv_server_free(server);
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}

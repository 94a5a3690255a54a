/* SPDX-License-Identifier: MIT */
/* Reads the flags. Their values are checked by the parts that use them. */
#include "relay/options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"

enum {
    FLAG_TOKEN_FILE = 256,
    FLAG_LISTEN,
    FLAG_TORCH_LISTEN,
    FLAG_ALLOW,
    FLAG_CONTROL,
    FLAG_VERSION,
};

static const struct option flags[] = {
    {"endpoint", required_argument, NULL, 'e'},
    {"job", required_argument, NULL, 'j'},
    {"token-file", required_argument, NULL, FLAG_TOKEN_FILE},
    {"listen", required_argument, NULL, FLAG_LISTEN},
    {"torch-listen", required_argument, NULL, FLAG_TORCH_LISTEN},
    {"allow", required_argument, NULL, FLAG_ALLOW},
    {"control", no_argument, NULL, FLAG_CONTROL},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, FLAG_VERSION},
    {0},
};

static const char help[] =
    "Usage: rdzv-relay [OPTION]...\n"
    "Carry the clients of one node and job over one connection to the daemon.\n"
    "rdzv-run starts it for you.\n"
    "\n"
    "  -e, --endpoint ADDR      the daemon (RDZV_ENDPOINT)\n"
    "  -j, --job NAME           serve only this job and its children (any job)\n"
    "      --token-file FILE    the credential (RDZV_TOKEN, RDZV_TOKEN_FILE)\n"
    "      --listen unix:PATH   what ranks get as RDZV_RELAY (a random name)\n"
    "      --torch-listen ADDR  open a port for PyTorch, with the store of --job\n"
    "      --allow CIDR         admit anybody on these other hosts to that port\n"
    "      --control            take a launcher's commands on standard input, and\n"
    "                           run until that ends\n"
    "  -h, --help               show this text\n"
    "      --version            show the version\n"
    "\n"
    "Once it listens, it prints its addresses as one line of JSON.\n";

static _Noreturn void print_and_exit(const char *text)
{
    exit(fputs(text, stdout) < 0 || fflush(stdout) != 0 ? EXIT_FAILURE : EXIT_SUCCESS);
}

static _Noreturn void usage_error(const char *problem, const char *argument)
{
    fprintf(stderr, "rdzv-relay: %s: \"%s\"\nTry 'rdzv-relay --help'.\n", problem,
            RDZV_ESCAPED(rdzv_str(argument)));
    exit(EXIT_USAGE);
}

static void take_flag(int flag, const char *argument, struct options *out)
{
    switch (flag) {
    case 'e':
        out->client.endpoint = optarg;
        break;
    case 'j':
        out->client.job = optarg;
        break;
    case FLAG_TOKEN_FILE:
        out->client.token_file = optarg;
        break;
    case FLAG_LISTEN:
        if (!rdzv_starts_with(rdzv_str(optarg), rdzv_str("unix:")))
            usage_error("--listen takes unix:PATH", optarg);
        out->listen = optarg;
        break;
    case FLAG_TORCH_LISTEN:
        out->torch_listen = optarg;
        break;
    case FLAG_ALLOW:
        if (out->allow_count == ALLOW_MAX)
            usage_error("too many ranges; merge some", optarg);
        out->allow[out->allow_count++] = optarg;
        break;
    case FLAG_CONTROL:
        out->control = true;
        break;
    case 'h':
        print_and_exit(help);
    case FLAG_VERSION:
        print_and_exit("rdzv-relay " PACKAGE_VERSION "\n");
    default:
        usage_error(flag == ':' ? "this option needs a value" : "unknown option", argument);
    }
}

void options_parse(int argc, char **argv, struct options *out)
{
    int flag;

    *out = (struct options){.client = RDZV_CLIENT_OPTIONS_INIT};
    out->client.relay = "";
    while ((flag = getopt_long(argc, argv, ":e:j:h", flags, NULL)) != -1)
        take_flag(flag, argv[optind - 1], out);
    if (optind < argc)
        usage_error("it takes no arguments", argv[optind]);
    if (out->torch_listen && !out->client.job)
        usage_error("--job must name the store of the port", out->torch_listen);
    if (out->allow_count > 0 && !out->torch_listen)
        usage_error("--allow needs --torch-listen", out->allow[0]);
}

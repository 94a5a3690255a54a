/* SPDX-License-Identifier: MIT */
/* Reads and checks the command line, whose flags are those of nccl-tests. */
#include "tools/rdzv-perf/options.h"

#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/text.h"
#include "common/units.h"
#include "common/util.h"
#include "tools/rdzv-perf/operations.h"

/* Far beyond any buffer, and low enough that no size, times any factor, overflows. */
#define SIZE_LIMIT (UINT64_C(1) << 42)
#define FACTOR_MAX (1 << 20)

enum {
    FLAG_MEMORY = 256,
    FLAG_BUFFERS,
    FLAG_TRANSPORT,
    FLAG_JSON,
    FLAG_VERSION,
};

static const struct option flags[] = {
    {"minbytes", required_argument, NULL, 'b'},
    {"maxbytes", required_argument, NULL, 'e'},
    {"stepbytes", required_argument, NULL, 'i'},
    {"stepfactor", required_argument, NULL, 'f'},
    {"iters", required_argument, NULL, 'n'},
    {"warmup_iters", required_argument, NULL, 'w'},
    {"datatype", required_argument, NULL, 'd'},
    {"op", required_argument, NULL, 'o'},
    {"root", required_argument, NULL, 'r'},
    {"memory", required_argument, NULL, FLAG_MEMORY},
    {"buffers", required_argument, NULL, FLAG_BUFFERS},
    {"transport", required_argument, NULL, FLAG_TRANSPORT},
    {"json", no_argument, NULL, FLAG_JSON},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, FLAG_VERSION},
    {0},
};

static const char help[] =
    "Usage: rdzv-run -n RANKS rdzv-perf OP [OPTION]...\n"
    "Time a collective over a range of sizes, and check the result of each.\n"
    "\n"
    "OP is all-to-all, all-to-allv, all-gather, all-reduce, reduce-scatter, reduce,\n"
    "broadcast, scatter, gather, permute or sendrecv.\n"
    "\n"
    "  -b, --minbytes SIZE    the first size, such as 512, 4K or 64M (32M)\n"
    "  -e, --maxbytes SIZE    the last size (32M)\n"
    "  -f, --stepfactor N     multiply the size by N each time\n"
    "  -i, --stepbytes SIZE   or else add SIZE each time (1M)\n"
    "  -n, --iters N          timed calls of each size (20)\n"
    "  -w, --warmup_iters N   calls before those (1)\n"
    "  -d, --datatype TYPE    int8, uint8, int32, uint32, int64, uint64, float16,\n"
    "                         bfloat16, float32 or float64 (float32)\n"
    "  -o, --op REDOP         sum, prod, max, min or avg (sum)\n"
    "  -r, --root RANK        the root of an operation that has one (0)\n"
    "      --memory KIND      host or cuda (host)\n"
    "      --buffers KIND     send from a window, or from plain memory (window)\n"
    "      --transport NAME   auto, memcpy or nccl (auto)\n"
    "      --json             print a JSON object a line instead of the table\n"
    "  -h, --help             show this text\n"
    "      --version          show the version\n"
    "\n"
    "The exit status is 0 if every result is right, 1 if one is wrong, 2 for bad\n"
    "usage, and 3 if the run fails.\n";

static _Noreturn void print_and_exit(const char *text)
{
    exit(fputs(text, stdout) < 0 || fflush(stdout) != 0 ? EXIT_FAILED : EXIT_SUCCESS);
}

static _Noreturn PRINTF_LIKE(1) void usage_error(const char *format, ...)
{
    char problem[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(problem, sizeof(problem), format, arguments);
    va_end(arguments);
    fprintf(stderr, "rdzv-perf: %s\nTry 'rdzv-perf --help'.\n", problem);
    exit(EXIT_USAGE);
}

static int read_number(const char *flag, int min, int max)
{
    int64_t value = 0;

    if (rdzv_parse_int(optarg, min, max, &value) != RDZV_OK)
        usage_error("%s: %s", flag, rdzv_errmsg());
    return (int)value;
}

static uint64_t read_size(const char *flag, uint64_t min)
{
    uint64_t size = 0;

    if (rdzv_parse_size(optarg, &size) != RDZV_OK)
        usage_error("%s: %s", flag, rdzv_errmsg());
    if (size < min || size > SIZE_LIMIT)
        usage_error("%s: %s is not from %s to %s", flag, RDZV_SIZE(size), RDZV_SIZE(min),
                    RDZV_SIZE(SIZE_LIMIT));
    return size;
}

/** The index for which @p name_of returns @p text. The names end at the first NULL. */
static int read_name(const char *what, const char *text, const char *(*name_of)(int))
{
    char names[256] = "";

    for (int i = 0; name_of(i); i++) {
        size_t used = strlen(names);

        if (strcmp(text, name_of(i)) == 0)
            return i;
        snprintf(names + used, sizeof(names) - used, "%s%s", i ? ", " : "", name_of(i));
    }
    usage_error("unknown %s \"%s\": choose from %s", what, RDZV_ESCAPED(rdzv_str(text)), names);
}

static const char *operation_name(int index)
{
    return operations[index].name;
}

static const char *type_name(int type)
{
    return rdzv_type_name(type);
}

static const char *reduction_name(int reduction)
{
    return rdzv_reduction_name(reduction);
}

static const char *memory_name(int memory)
{
    return rdzv_memory_name(memory);
}

static const char *transport_name(int transport)
{
    return rdzv_transport_name(transport);
}

static const char *buffers_name(int is_plain)
{
    return (const char *[]){"window", "plain", NULL}[is_plain];
}

static enum rdzv_type read_type(void)
{
    /* The names that nccl-tests uses. */
    if (strcmp(optarg, "half") == 0)
        return RDZV_FLOAT16;
    if (strcmp(optarg, "float") == 0)
        return RDZV_FLOAT32;
    if (strcmp(optarg, "double") == 0)
        return RDZV_FLOAT64;
    return read_name("type", optarg, type_name);
}

static void apply_flag(struct options *options, int flag)
{
    switch (flag) {
    case 'b':
        options->min_bytes = read_size("-b", 0);
        break;
    case 'e':
        options->max_bytes = read_size("-e", 0);
        break;
    case 'i':
        options->step_bytes = read_size("-i", 1);
        break;
    case 'f':
        options->factor = read_number("-f", 2, FACTOR_MAX);
        break;
    case 'n':
        options->iterations = read_number("-n", 1, INT_MAX);
        break;
    case 'w':
        options->warmup = read_number("-w", 0, INT_MAX);
        break;
    case 'd':
        options->type = read_type();
        break;
    case 'o':
        options->reduction = read_name("reduction", optarg, reduction_name);
        break;
    case 'r':
        options->root = read_number("-r", 0, INT_MAX);
        break;
    case FLAG_MEMORY:
        options->memory = read_name("memory", optarg, memory_name);
        break;
    case FLAG_BUFFERS:
        options->plain_buffers = read_name("kind of buffers", optarg, buffers_name);
        break;
    case FLAG_TRANSPORT:
        options->transport = read_name("transport", optarg, transport_name);
        break;
    case FLAG_JSON:
        options->json = true;
        break;
    case 'h':
        print_and_exit(help);
    case FLAG_VERSION:
        print_and_exit("rdzv-perf " PACKAGE_VERSION "\n");
    default:
        fputs("Try 'rdzv-perf --help'.\n", stderr);
        exit(EXIT_USAGE);
    }
}

/** A missing end of the range is 32M, or equals the other end if 32M lies beyond that end. */
static void default_range(struct options *options)
{
    const uint64_t usual = 32 << 20;

    if (options->min_bytes == UINT64_MAX)
        options->min_bytes = MIN(usual, options->max_bytes);
    if (options->max_bytes == UINT64_MAX)
        options->max_bytes = MAX(usual, options->min_bytes);
    if (options->min_bytes > options->max_bytes)
        usage_error("-b %s is larger than -e %s", RDZV_SIZE(options->min_bytes),
                    RDZV_SIZE(options->max_bytes));
}

struct options options_parse(int argc, char **argv)
{
    struct options options = {
        .min_bytes = UINT64_MAX,
        .max_bytes = UINT64_MAX,
        .step_bytes = 1 << 20,
        .iterations = 20,
        .warmup = 1,
        .type = RDZV_FLOAT32,
    };
    int flag;

    while ((flag = getopt_long(argc, argv, "b:e:i:f:n:w:d:o:r:h", flags, NULL)) != -1)
        apply_flag(&options, flag);
    if (optind + 1 != argc)
        usage_error("name one operation, such as all-to-all");
    options.operation = &operations[read_name("operation", argv[optind], operation_name)];
    if (options.transport == RDZV_TRANSPORT_NCCL && options.memory != RDZV_MEMORY_CUDA)
        usage_error("--transport nccl needs --memory cuda");
    default_range(&options);
    return options;
}

uint64_t options_next_size(const struct options *options, uint64_t bytes)
{
    return options->factor ? MAX(bytes * options->factor, 1) : bytes + options->step_bytes;
}

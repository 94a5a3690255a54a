/* SPDX-License-Identifier: MIT */
/* Prints the results. Every string in the JSON is a fixed name, so none needs escaping. */
#include "tools/rdzv-perf/report.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/error.h"
#include "common/text.h"

static bool prints_table(const struct plan *plan)
{
    return plan->rank == 0 && !plan->options->json;
}

static enum rdzv_status flush(void)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return rdzv_fail_errno("cannot write the results");
    return RDZV_OK;
}

static const char *buffers_name(const struct options *options)
{
    return options->plain_buffers ? "plain" : "window";
}

static const char *reduction_name(const struct options *options)
{
    return options->operation->reduces ? rdzv_reduction_name(options->reduction) : "none";
}

static int root_or_none(const struct options *options)
{
    return operation_has_root(options->operation) ? options->root : -1;
}

static double algorithm_gbs(const struct plan *plan, const struct measurement *measurement)
{
    return measurement->time_us > 0 ? (double)plan->size / measurement->time_us / 1e3 : 0;
}

static void print_heading(const struct plan *plan, const struct rdzv_value *locations)
{
    const struct options *options = plan->options;
    const char *columns = "       time   algbw   busbw  #wrong transport";
    const char *units = "       (us)  (GB/s)  (GB/s)";

    printf("# %s, %d rank%s, %s memory, %s buffers, transport %s, %d warm-up and %d timed calls\n",
           options->operation->name, plan->ranks, plan->ranks == 1 ? "" : "s",
           rdzv_memory_name(options->memory), buffers_name(options),
           rdzv_transport_name(options->transport), options->warmup, options->iterations);
    for (int rank = 0; rank < plan->ranks; rank++)
        printf("#   rank %d: %s\n", rank, RDZV_ESCAPED(rdzv_str(locations[rank].data)));

    bool twice = options->operation->has_in_place;
    printf("#\n#%73s%*s\n", "out-of-place", twice ? 43 : 0, twice ? "in-place" : "");
    printf("#       size       count     type  redop  root%s%s\n", columns, twice ? columns : "");
    printf("#        (B)  (elements)%49s%*s\n", units, twice ? 45 : 0, twice ? units : "");
}

enum rdzv_status report_start(const struct rig *rig)
{
    char host[HOST_NAME_MAX + 1] = "";
    char location[sizeof(host) + sizeof(rig->device.name) + 32];
    struct rdzv_value *locations;

    gethostname(host, sizeof(host) - 1);
    snprintf(location, sizeof(location), "pid %d on %s, %s", getpid(), host, rig->device.name);

    enum rdzv_status status =
        rdzv_group_gatherv(rig->group, rdzv_str(location), 0, RDZV_DEFAULT_TIMEOUT, &locations);
    if (status != RDZV_OK)
        return status;
    if (prints_table(&rig->plan))
        print_heading(&rig->plan, locations);
    rdzv_values_free(locations);
    return flush();
}

static void print_columns(const struct plan *plan, const struct measurement *measurement)
{
    double gbs = algorithm_gbs(plan, measurement);

    printf(" %10.2f %7.2f %7.2f %7" PRIu64 " %9s", measurement->time_us, gbs,
           gbs * plan_bus_factor(plan), measurement->wrong,
           rdzv_transport_name(measurement->transport));
}

static void print_row(const struct plan *plan, const struct measurement *out_of_place,
                      const struct measurement *in_place)
{
    const struct options *options = plan->options;

    printf("%12zu %11zu %8s %6s %5d", plan->size, plan->share, rdzv_type_name(options->type),
           reduction_name(options), root_or_none(options));
    print_columns(plan, out_of_place);
    if (in_place)
        print_columns(plan, in_place);
    printf("\n");
}

static void print_fields(const struct plan *plan, const struct measurement *measurement,
                         uint64_t wrong)
{
    double gbs = algorithm_gbs(plan, measurement);

    printf("\"transport\":\"%s\",\"time_us\":%.3f,\"algbw_gbs\":%.6g,\"busbw_gbs\":%.6g,"
           "\"wrong\":%" PRIu64,
           rdzv_transport_name(measurement->transport), measurement->time_us, gbs,
           gbs * plan_bus_factor(plan), wrong);
}

static void print_object(const struct plan *plan, const struct measurement *out_of_place,
                         const struct measurement *in_place)
{
    const struct options *options = plan->options;

    printf("{\"op\":\"%s\",\"ranks\":%d,\"memory\":\"%s\",\"buffers\":\"%s\",\"bytes\":%zu,"
           "\"count\":%zu,\"type\":\"%s\",\"redop\":\"%s\",\"root\":%d,",
           options->operation->name, plan->ranks, rdzv_memory_name(options->memory),
           buffers_name(options), plan->size, plan->share, rdzv_type_name(options->type),
           reduction_name(options), root_or_none(options));

    /* The outer "wrong" includes the in-place errors, so a script that reads only it sees all. */
    print_fields(plan, out_of_place, out_of_place->wrong + (in_place ? in_place->wrong : 0));
    if (in_place) {
        printf(",\"in_place\":{");
        print_fields(plan, in_place, in_place->wrong);
        printf("}");
    }
    printf("}\n");
}

enum rdzv_status report_size(const struct plan *plan, const struct measurement *out_of_place,
                             const struct measurement *in_place)
{
    if (prints_table(plan))
        print_row(plan, out_of_place, in_place);
    else if (plan->rank == 0)
        print_object(plan, out_of_place, in_place);
    return flush();
}

enum rdzv_status report_end(const struct plan *plan, uint64_t wrong)
{
    if (prints_table(plan))
        printf("# Wrong elements: %" PRIu64 " %s\n", wrong, wrong ? "FAILED" : "OK");
    return flush();
}

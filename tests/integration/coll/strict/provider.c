/* SPDX-License-Identifier: MIT */
/*
 * A libfabric.so.1 that wraps the real one, and makes its provider as demanding as hardware is:
 * buffers must be registered, contexts are written to, addresses are long, messages are short and
 * queues are often full. Its first candidate is psm3, which must be passed over. A broken rule
 * aborts the process. It serves one endpoint.
 *
 * With STRICT_FABRIC_ECHOES set it demands registration only if that is offered, as EFA does.
 */
#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define require(rule) ((rule) ? (void)0 : broken(#rule))
#define REAL(call) ((__typeof__(call) *)real(#call))

enum {
    MESSAGE_MAX = 20000,
    FULL_EVERY = 3,
    ADDRESS_SIZE = 1024, /* As ucx has. */
    ADDRESS_END = 0x5a,
};

struct region {
    struct fid_mr mr;
    const char *start;
    size_t size;
    uint64_t access;
};

/* The provider's own tables, and the copies that take their place. */
static struct fi_ops_fabric real_fabric, fabric_ops;
static struct fi_ops_domain real_domain, domain_ops;
static struct fi_ops_tagged real_tagged, tagged_ops;
static struct fi_ops_cm real_cm, cm_ops;
static struct fi_ops_av real_av, av_ops;
static unsigned posts, regions;
static bool demands_regions, has_registered;

static _Noreturn void broken(const char *rule)
{
    fprintf(stderr, "strict fabric: expected %s\n", rule);
    abort();
}

static void *real(const char *name)
{
    void *library = dlopen(LIBFABRIC_FOLDER "/libfabric.so.1", RTLD_NOW | RTLD_LOCAL);

    require(library);
    return dlsym(library, name);
}

static void set_demands(struct fi_info *info, bool strict)
{
    info->mode = strict ? FI_CONTEXT2 : 0;
    info->domain_attr->mr_mode = strict && demands_regions ? FI_MR_LOCAL : 0;
    info->ep_attr->max_msg_size = MESSAGE_MAX;
}

static int close_region(struct fid *fid)
{
    regions--;
    free(fid);
    return 0;
}

static int register_region(struct fid *domain, const void *start, size_t size, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
                           void *context)
{
    static struct fi_ops ops = {.size = sizeof(ops), .close = close_region};
    struct region *region = malloc(sizeof(*region));

    (void)domain, (void)context;
    require(region && size > 0 && offset == 0 && flags == 0);
    *region =
        (struct region){{.fid.ops = &ops, .mem_desc = region, .key = key}, start, size, access};
    regions++;
    has_registered = true;
    *out = &region->mr;
    return 0;
}

/** @return Whether the queue has room. */
static bool admit(const char *buffer, size_t size, const struct region *region, uint64_t access,
                  struct fi_context2 *context)
{
    if (demands_regions) {
        require(region && region->access & access);
        require(buffer >= region->start && buffer + size <= region->start + region->size);
    }
    require(size <= MESSAGE_MAX);
    memset(context, 0xff, sizeof(*context));
    return ++posts % FULL_EVERY != 0;
}

static ssize_t post_send(struct fid_ep *ep, const void *buffer, size_t size, void *descriptor,
                         fi_addr_t to, uint64_t tag, void *context)
{
    if (!admit(buffer, size, descriptor, FI_SEND, context))
        return -FI_EAGAIN;
    return real_tagged.send(ep, buffer, size, NULL, to, tag, context);
}

static ssize_t post_receive(struct fid_ep *ep, void *buffer, size_t size, void *descriptor,
                            fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    if (!admit(buffer, size, descriptor, FI_RECV, context))
        return -FI_EAGAIN;
    return real_tagged.recv(ep, buffer, size, NULL, from, tag, ignore, context);
}

static int get_address(fid_t fid, void *address, size_t *size)
{
    size_t room = *size;

    *size = ADDRESS_SIZE;
    if (room < ADDRESS_SIZE)
        return -FI_ETOOSMALL;
    memset(address, ADDRESS_END, ADDRESS_SIZE);
    return real_cm.getname(fid, address, &room);
}

static int insert_address(struct fid_av *av, const void *address, size_t count, fi_addr_t *out,
                          uint64_t flags, void *context)
{
    require(count == 1 && ((const char *)address)[ADDRESS_SIZE - 1] == ADDRESS_END);
    return real_av.insert(av, address, count, out, flags, context);
}

static int open_addresses(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **out,
                          void *context)
{
    int result = real_domain.av_open(domain, attr, out, context);

    require(result == 0);
    av_ops = real_av = *(*out)->ops;
    av_ops.insert = insert_address;
    (*out)->ops = &av_ops;
    return result;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out,
                         void *context)
{
    /* The real provider would take our demands for its own. */
    set_demands(info, false);
    int result = real_domain.endpoint(domain, info, out, context);
    set_demands(info, true);

    require(result == 0);
    tagged_ops = real_tagged = *(*out)->tagged;
    tagged_ops.send = post_send;
    tagged_ops.recv = post_receive;
    (*out)->tagged = &tagged_ops;
    cm_ops = real_cm = *(*out)->cm;
    cm_ops.getname = get_address;
    (*out)->cm = &cm_ops;
    return result;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out,
                       void *context)
{
    static struct fi_ops_mr region_ops = {.size = sizeof(region_ops), .reg = register_region};

    set_demands(info, false);
    int result = real_fabric.domain(fabric, info, out, context);
    set_demands(info, true);

    require(result == 0);
    domain_ops = real_domain = *(*out)->ops;
    domain_ops.endpoint = open_endpoint;
    domain_ops.av_open = open_addresses;
    (*out)->ops = &domain_ops;
    (*out)->mr = &region_ops;
    return result;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
    require(strcmp(attr->prov_name, "psm3") != 0);

    int result = REAL(fi_fabric)(attr, fabric, context);
    require(result == 0);
    fabric_ops = real_fabric = *(*fabric)->ops;
    fabric_ops.domain = open_domain;
    (*fabric)->ops = &fabric_ops;
    return result;
}

static void put_psm3_first(struct fi_info **candidates)
{
    struct fi_info *first = REAL(fi_dupinfo)(*candidates);

    require(first);
    free(first->fabric_attr->prov_name);
    first->fabric_attr->prov_name = strdup("psm3");
    require(first->fabric_attr->prov_name);
    first->next = *candidates;
    *candidates = first;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
               const struct fi_info *hints, struct fi_info **info)
{
    require(hints->mode & FI_CONTEXT2);
    demands_regions = hints->domain_attr->mr_mode & FI_MR_LOCAL;
    if (!demands_regions && !getenv("STRICT_FABRIC_ECHOES"))
        return -FI_ENODATA;

    int result = REAL(fi_getinfo)(version, node, service, flags, hints, info);
    for (struct fi_info *candidate = result == 0 ? *info : NULL; candidate;
         candidate = candidate->next)
        set_demands(candidate, true);
    if (result == 0)
        put_psm3_first(info);
    return result;
}

struct fi_info *fi_dupinfo(const struct fi_info *info)
{
    return REAL(fi_dupinfo)(info);
}

void fi_freeinfo(struct fi_info *info)
{
    REAL(fi_freeinfo)(info);
}

uint32_t fi_version(void)
{
    return REAL(fi_version)();
}

const char *fi_strerror(int errnum)
{
    return REAL(fi_strerror)(errnum);
}

__attribute__((destructor)) static void report(void)
{
    printf("strict fabric: it registered %s regions, and %u are left\n",
           has_registered ? "some" : "no", regions);
}

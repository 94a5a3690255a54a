/* SPDX-License-Identifier: MIT */
/* The devices that a process sees, and which of them can reach each other. */
#include "tests/gpu/double/cuda/driver.h"

#include <stdio.h>
#include <string.h>

bool device_exists(CUdevice device)
{
    return device >= 0 && device < settings.device_count;
}

bool gpus_are_peers(int a, int b)
{
    return a != b && !settings.no_peer[a][b];
}

static CUresult enter_device(const char *call, CUdevice device)
{
    CUresult status = enter(call, NEED_INIT);

    return status == CUDA_SUCCESS && !device_exists(device) ? CUDA_ERROR_INVALID_DEVICE : status;
}

CUresult cuDeviceGetCount(int *count)
{
    CALL_STATUS status = enter(__func__, NEED_INIT);
    if (status == CUDA_SUCCESS)
        *count = settings.device_count;
    return status;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    CALL_STATUS status = enter_device(__func__, ordinal);
    if (status == CUDA_SUCCESS)
        *device = ordinal;
    return status;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    CALL_STATUS status = enter_device(__func__, dev);
    if (status == CUDA_SUCCESS)
        snprintf(name, len, "GPU test double");
    return status;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    CALL_STATUS status = enter_device(__func__, dev);
    if (status == CUDA_SUCCESS) {
        /* Only the last byte differs, so comparing a part of it will not do. */
        memset(uuid, 0xd0, sizeof(*uuid));
        uuid->bytes[sizeof(uuid->bytes) - 1] = (char)settings.gpu_of_device[dev];
    }
    return status;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    CALL_STATUS status = enter_device(__func__, dev);
    if (status == CUDA_SUCCESS)
        snprintf(pciBusId, len, "0000:%02X:00.0", 0x10 + settings.gpu_of_device[dev]);
    return status;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    CALL_STATUS status = enter_device(__func__, dev);
    if (status != CUDA_SUCCESS)
        return status;
    if (attrib == 0 || attrib >= MIN((unsigned)CU_DEVICE_ATTRIBUTE_MAX, MAX_ATTRIBUTES))
        return CUDA_ERROR_INVALID_VALUE;
    *pi = settings.attributes[attrib];
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    CALL_STATUS status = enter_device(__func__, dev);
    if (status != CUDA_SUCCESS)
        return status;
    if (!device_exists(peerDev))
        return CUDA_ERROR_INVALID_DEVICE;
    *canAccessPeer = gpus_are_peers(settings.gpu_of_device[dev], settings.gpu_of_device[peerDev]);
    return CUDA_SUCCESS;
}

// What CUDA's driver, its runtime and NVML say of the devices. The figures are roughly an A100's.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <nvml.h>
#include <stdio.h>
#include <string.h>

#include "pretend.h"

enum { PROCESSORS = 108, THREADS_PER_BLOCK = 1024, THREADS_PER_PROCESSOR = 2048, WARP = 32 };
enum { SHARED_BYTES_PER_BLOCK = 48 << 10, KILOHERTZ = 1400000, GRID_SIDE = 65535 };

static int attribute(CUdevice_attribute which, int device) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return capability(device) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return capability(device) % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return PROCESSORS;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return WARP;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return THREADS_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 0x7fffffff;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return GRID_SIDE;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return THREADS_PER_PROCESSOR;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 64 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return SHARED_BYTES_PER_BLOCK;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 163 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return 164 << 10;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 40 << 20;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return KILOHERTZ;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
    default: return 0;
  }
}

// Most queries only fill in one number.
static int answer(int *result, int value) {
  *result = value;
  return 0;
}

// The driver. A device's context is its number plus one, so that none is null.

static __thread CUcontext current_context;

CUresult cuDriverGetVersion(int *version) { return answer(version, CUDA_RELEASE); }
CUresult cuDeviceGetCount(int *count) { return answer(count, gpu_count()); }
CUresult cuDeviceGet(CUdevice *device, int number) { return answer(device, number); }
CUresult cuCtxGetDevice(CUdevice *device) { return answer(device, current_device); }
CUresult cuDeviceCanAccessPeer(int *can, CUdevice, CUdevice) { return answer(can, 0); }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
  return answer(value, attribute(which, device));
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
  snprintf(name, room, capability(device) == first_capability() ? "Pretend GPU" : "Pretend GPU %d", capability(device));
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int room, CUdevice device) {
  snprintf(id, room, "0000:f%x:00.0", device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  RECORD(device);
  *context = (CUcontext)(long)(device + 1);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *flags, int *active) {
  *flags = 0;
  return answer(active, 0);
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current_context = context;
  if (context) current_device = (long)context - 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  *context = current_context;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY       ? "out of memory"
          : error == CUDA_ERROR_NO_BINARY_FOR_GPU ? "no kernel image is available for execution on the device"
                                                  : "pretend error";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) { return cuGetErrorString(error, name); }

// The runtime

cudaError_t cudaDriverGetVersion(int *version) { return answer(version, CUDA_RELEASE); }
cudaError_t cudaRuntimeGetVersion(int *version) { return answer(version, CUDA_RELEASE); }
cudaError_t cudaGetDeviceCount(int *count) { return answer(count, gpu_count()); }
cudaError_t cudaGetDevice(int *device) { return answer(device, current_device); }
cudaError_t cudaSetDevice(int device) { return answer(&current_device, device); }
cudaError_t cudaDeviceCanAccessPeer(int *can, int, int) { return answer(can, 0); }
const char *cudaGetErrorString(cudaError_t) { return "pretend error"; }

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr which, int device) {
  return answer(value, attribute((CUdevice_attribute)which, device));  // The two are numbered alike.
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  *properties = (struct cudaDeviceProp){
      .major = capability(device) / 10,
      .minor = capability(device) % 10,
      .totalGlobalMem = memory_per_gpu(),
      .multiProcessorCount = PROCESSORS,
      .warpSize = WARP,
      .maxThreadsPerBlock = THREADS_PER_BLOCK,
      .maxThreadsPerMultiProcessor = THREADS_PER_PROCESSOR,
      .maxThreadsDim = {THREADS_PER_BLOCK, THREADS_PER_BLOCK, 64},
      .maxGridSize = {GRID_SIDE, GRID_SIDE, GRID_SIDE},
      .sharedMemPerBlock = SHARED_BYTES_PER_BLOCK,
      .clockRate = KILOHERTZ,
      .memoryClockRate = KILOHERTZ,
  };
  return cudaSuccess;
}

// NVML: cards on PCIe 4 ×16, without NVLink.

const char *nvmlErrorString(nvmlReturn_t) { return "pretend error"; }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t, unsigned *value) { return answer((int *)value, 4); }
nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t, unsigned *value) { return answer((int *)value, 16); }
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t, nvmlGpuFabricInfoV_t *) { return NVML_ERROR_NOT_SUPPORTED; }
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t, unsigned, nvmlEnableState_t *) { return NVML_ERROR_NOT_SUPPORTED; }

nvmlReturn_t nvmlDeviceGetNvLinkCapability(nvmlDevice_t, unsigned, nvmlNvLinkCapability_t, unsigned *) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned room) {
  snprintf(version, room, "575.57.08");
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *, nvmlDevice_t *device) {
  *device = new_handle();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int count, nvmlFieldValue_t *fields) {
  for (int i = 0; i < count; i++) {
    fields[i].valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    fields[i].nvmlReturn = NVML_SUCCESS;
    fields[i].value.ullVal = 0;
  }
  return NVML_SUCCESS;
}

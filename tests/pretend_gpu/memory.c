// A device's memory is the host's. It is counted, so that it can run out, and copies are real.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "pretend.h"

static atomic_size_t taken[MOST_DEVICES];

// For tests, through ctypes.
size_t pretend_used(int device) { return taken[device]; }

// Pages that are never written cost the host nothing, so a pretend GPU may be larger than the machine.
static void *untouched_pages(size_t bytes) {
  return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

// Which device owns which addresses, so that a copy can be told by its two ends.

enum { HOST = -1, MOST_RANGES = 1 << 16 };

static struct range {
  const char *start, *end;
  int device;
} ranges[MOST_RANGES];
static atomic_int range_count;

static CUdeviceptr device_pages(size_t bytes) {
  char *start = untouched_pages(bytes);
  ranges[range_count++ % MOST_RANGES] = (struct range){start, start + bytes, current_device};
  return (CUdeviceptr)start;
}

static int owner(const char *address) {
  for (int i = 0; i < range_count && i < MOST_RANGES; i++)
    if (ranges[i].start <= address && address < ranges[i].end) return ranges[i].device;
  return HOST;
}

static bool take(size_t bytes) {
  if (taken[current_device] + bytes > memory_per_gpu()) return false;
  taken[current_device] += bytes;
  return true;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
  *bytes = memory_per_gpu();
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total) {
  *total = memory_per_gpu();
  *available = *total - taken[current_device];
  return CUDA_SUCCESS;
}

// TensorFlow's allocator keeps what it gets this way, so cuMemFree is left a stub.
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  RECORD(bytes);
  if (!take(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = device_pages(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned) {
  RECORD(bytes);
  *address = untouched_pages(bytes);
  return CUDA_SUCCESS;
}

// A compiled program's constants. Their size is not known here, so each gets plenty.
CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule, const char *) {
  const size_t plenty = 64 << 20;
  *address = device_pages(plenty);
  if (bytes) *bytes = plenty;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *result, CUpointer_attribute which, CUdeviceptr) {
  if (which == CU_POINTER_ATTRIBUTE_CONTEXT)
    *(long *)result = current_device + 1;
  else
    *(int *)result = which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? current_device : CU_MEMORYTYPE_DEVICE;
  return CUDA_SUCCESS;
}

// Virtual memory: a reserved range is usable at once, so an allocation is only counted.

struct allocation {
  size_t bytes;
  int device;
};

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
  *bytes = 2 << 20;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  *address = device_pages(bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *,
                     unsigned long long) {
  RECORD(bytes);
  if (!take(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  struct allocation *allocation = malloc(sizeof *allocation);
  *allocation = (struct allocation){bytes, current_device};
  *handle = (CUmemGenericAllocationHandle)allocation;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  struct allocation *allocation = (struct allocation *)handle;
  RECORD(allocation->bytes);
  taken[allocation->device] -= allocation->bytes;
  free(allocation);
  return CUDA_SUCCESS;
}

// Copies

// The journal names a copy by where it goes, whichever function was called.
static int copy(void *to, const void *from, size_t bytes) {
  int source = owner(from), target = owner(to);
  const char *to_host = source == HOST ? "copy_within_host" : "copy_to_host";
  const char *to_device = source == HOST ? "copy_to_device" : source == target ? "copy_within_device" : "copy_to_peer";
  record(target == HOST ? to_host : to_device, bytes);
  // A real GPU's copy engine costs the host nothing, so a benchmark of the host leaves large copies out.
  if (bytes < (size_t)setting("PRETEND_LARGEST_COPY", 0x7fffffff)) memmove(to, from, bytes);
  return 0;
}
#define COPY(to, from, bytes) copy((void *)(to), (const void *)(from), bytes)

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t n) { return COPY(to, from, n); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t n) { return COPY(to, from, n); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream) { return COPY(to, from, n); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream) { return COPY(to, from, n); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream) { return COPY(to, from, n); }

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t n, CUstream) {
  return COPY(to, from, n);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t n, enum cudaMemcpyKind, cudaStream_t) {
  return COPY(to, from, n);
}

// No kernel has written the results, so the host would get rubbish, and might crash on it or loop for ever. It gets
// zeros instead. A lone int64 arrives as it is, so that the step that a run was resumed at can be read.
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream) {
  COPY(to, from, n);
  if (n != 8) memset(to, 0, n);
  return CUDA_SUCCESS;
}

// Only cuDNN's frontend calls these, to warm up a graph. They take none of a card's memory.
cudaError_t cudaMalloc(void **address, size_t bytes) {
  *address = malloc(bytes);
  return *address ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void *address) {
  free(address);
  return cudaSuccess;
}

// Streams, events and kernels. A kernel does nothing, so a stream's only work is the callbacks that it is given.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <elf.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "pretend.h"

// Callbacks run in order on a thread of their own, as in the real driver. One queue serves all streams.

enum { QUEUE_LENGTH = 1 << 16 };

static struct callback {
  CUhostFn function;
  void *argument;
} queue[QUEUE_LENGTH];
static size_t given, done;
static pthread_t runner;
static bool running;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *run_callbacks(void *) {
  pthread_mutex_lock(&lock);
  for (;;) {
    while (done == given) pthread_cond_wait(&changed, &lock);
    struct callback next = queue[done % QUEUE_LENGTH];
    pthread_mutex_unlock(&lock);
    next.function(next.argument);
    pthread_mutex_lock(&lock);
    done++;
    pthread_cond_broadcast(&changed);
  }
  return NULL;
}

CUresult cuLaunchHostFunc(CUstream, CUhostFn function, void *argument) {
  RECORD(0);
  pthread_mutex_lock(&lock);
  if (!running) running = !pthread_create(&runner, NULL, run_callbacks, NULL);
  queue[given++ % QUEUE_LENGTH] = (struct callback){function, argument};
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

static CUresult wait_for_callbacks(const char *function) {
  record(function, 0);
  pthread_mutex_lock(&lock);
  size_t wanted = given;
  while (done < wanted && !pthread_equal(pthread_self(), runner)) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream) { return wait_for_callbacks(__func__); }
CUresult cuCtxSynchronize(void) { return wait_for_callbacks(__func__); }

// These are polled, and would flood the journal.
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream) { return CUDA_SUCCESS; }

CUresult cuEventElapsedTime(float *milliseconds, CUevent, CUevent) {
  *milliseconds = 0.01f;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -5;
  return CUDA_SUCCESS;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  return (cudaError_t)cuCtxGetStreamPriorityRange(least, greatest);
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, enum cudaStreamCaptureStatus *status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

// As on a real card, machine code loads only within its generation, and only from its own minor version on.
static CUresult load(CUmodule *module, const Elf64_Ehdr *image) {
  *module = new_handle();
  if (strncmp((const char *)image, ELFMAG, SELFMAG)) return CUDA_SUCCESS;  // PTX, or code for many cards.
  int built_for = (image->e_flags >> (image->e_ident[EI_ABIVERSION] < 8 ? 0 : 8)) & 0xff;
  int card = capability(current_device);
  record("load_code", built_for);
  return built_for / 10 == card / 10 && built_for <= card ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) { return load(module, image); }
CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image) { return load(module, image); }

// What is asked of a kernel in order to size its launch.

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *) {
  int version = capability(current_device);
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = version, .binaryVersion = version};
  return cudaSuccess;
}

CUresult cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction, CUoccupancyB2DSize, size_t, int) {
  *blocks = 108;
  *threads = 1024;
  return CUDA_SUCCESS;
}

// Every module of TensorFlow registers its kernels as it loads, and keeps what this returns.
void **__cudaRegisterFatBinary(void *) {
  static void *registered;
  return &registered;
}

// cuDNN, cuBLAS and NCCL: enough for TensorFlow to find one algorithm for everything.
#include <cudnn.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "pretend.h"

size_t cudnnGetVersion(void) { return setting("PRETEND_CUDNN", 91002); }
size_t cudnnGetCudartVersion(void) { return CUDA_RELEASE; }
const char *cudnnGetErrorString(cudnnStatus_t) { return "pretend error"; }

cudnnStatus_t cudnnGetProperty(libraryPropertyType which, int *value) {
  int version = cudnnGetVersion();
  *value = which == MAJOR_VERSION ? version / 10000 : which == MINOR_VERSION ? version / 100 % 100 : version % 100;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t, cudnnBackendDescriptor_t *descriptor) {
  *descriptor = new_handle();
  return CUDNN_STATUS_SUCCESS;
}

// There is one of everything, but no engine has knobs or notes, and none needs a workspace or shared memory.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
  int has_none = name == CUDNN_ATTR_ENGINE_KNOB_INFO || name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES ||
                 name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE || name == CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE;
  if (count) *count = has_none ? 0 : 1;
  if (values && room && type == CUDNN_TYPE_INT64) *(int64_t *)values = 0;
  if (values && room && name == CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED) *(int32_t *)values = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(cudnnHandle_t, cudnnBatchNormMode_t,
                                                                   cudnnBatchNormOps_t,
                                                                   const cudnnActivationDescriptor_t,
                                                                   const cudnnTensorDescriptor_t, size_t *bytes) {
  *bytes = 0;
  return CUDNN_STATUS_SUCCESS;
}

// TensorFlow ships no header of NCCL's, and not all that those of cuBLAS include.

size_t cublasLtGetVersion(void) { return 120900; }

int cublasGetVersion_v2(void *, int *version) {
  *version = cublasLtGetVersion();
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d, void *preference,
                                   int room, void *found, int *count) {
  memset(found, 0, 96);  // One cublasLtMatmulHeuristicResult_t: a success that needs no workspace.
  *count = 1;
  return 0;
}

const char *ncclGetErrorString(int) { return "pretend error"; }

int ncclCommInitAll(void **communicators, int count) {
  RECORD(count);
  for (int i = 0; i < count; i++) communicators[i] = new_handle();
  return 0;
}

int ncclAllReduce(const void *, void *, size_t elements) {
  static atomic_int calls;
  RECORD(elements);
  if (++calls > setting("PRETEND_HANG_AFTER", 0x7fffffff))
    for (;;) pause();
  return 0;
}

// What only PyTorch can say about its tensors and its thread's state. Call
// these only once a tensor has been seen, so that PyTorch is loaded.

#ifndef MLA_BINDINGS_TORCH_H
#define MLA_BINDINGS_TORCH_H

#include "Array.h"

namespace mla::python::torch {

/// What PyTorch's device type "cuda" stands for in this build.
MlaDeviceKind gpuKind();

void *currentStream(int32_t deviceIndex);

/// Throws BufferError unless all of the tensor's elements lie in its storage.
void checkStorage(const Array &tensor);

/// Throws if PyTorch is recording this thread's operations, as the record would
/// lack our launch.
void refuseTracing();

} // namespace mla::python::torch

#endif // MLA_BINDINGS_TORCH_H

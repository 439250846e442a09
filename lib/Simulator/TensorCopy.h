//===- TensorCopy.h - Copy a box of a tensor to shared memory -------------===//

#ifndef MLA_SIMULATOR_TENSORCOPY_H
#define MLA_SIMULATOR_TENSORCOPY_H

#include "Machine.h"

namespace mla::sim {

/// Copies the box at `corner` of the tensor map at `mapAddress`, as part of the
/// mbarrier's current phase. Returns the bytes of the whole box.
uint32_t copyBox(Wave &wave, uint64_t mapAddress,
                 llvm::ArrayRef<int32_t> corner, uint32_t target,
                 const Mbarrier &mbarrier);

} // namespace mla::sim

#endif // MLA_SIMULATOR_TENSORCOPY_H

//===- TensorCopy.cpp - Copy a box of a tensor to shared memory -----------===//
//
// The box's rows land one after another, with zeros for what lies outside the
// tensor. A swizzle then moves each 16-byte chunk by its shared address, as
// wgmma's descriptors do.
//
//===----------------------------------------------------------------------===//

#include "TensorCopy.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace mla::sim;
using mla::TensorMap;

static constexpr int64_t chunkBytes = TensorMap::granule;
static constexpr uint32_t targetAlignment = 128;

namespace {
/// Gathers chunks, so that they are checked and moved a transfer at a time.
class ChunkMover {
public:
  ChunkMover(Wave &wave, const Mbarrier &mbarrier, uint32_t target,
             uint32_t swizzleBytes)
      : wave(wave), mbarrier(mbarrier), target(target),
        swizzleMask(swizzleBytes ? swizzleBytes - chunkBytes : 0) {}

  /// Adds a chunk of which the first `bytes` lie in the tensor.
  void add(uint64_t source, int64_t bytes) {
    transfer.addresses[count] = source;
    transfer.data[count] = {};
    if (bytes >= chunkBytes)
      whole |= Mask(1) << count;
    else if (bytes > 0)
      read(Mask(1) << count, bytes);
    if (++count == maxLanes)
      flush();
  }

  void flush() {
    read(std::exchange(whole, 0), chunkBytes);
    for (unsigned chunk = 0; chunk < count; ++chunk, target += chunkBytes)
      transfer.addresses[chunk] = target ^ (target >> 3 & swizzleMask);
    transfer.lanes = maskTrailingOnes<Mask>(std::exchange(count, 0));
    wave.accessShared(Action::Write, transfer, mbarrier.agent,
                      mbarrier.phase + 1);
  }

private:
  void read(Mask chunks, unsigned bytes) {
    transfer.lanes = chunks;
    transfer.bytes = bytes;
    wave.access(Action::Read, transfer);
  }

  Wave &wave;
  const Mbarrier &mbarrier;
  uint64_t target;
  uint64_t swizzleMask;
  Transfer transfer{Space::Global, 0, chunkBytes, chunkBytes};
  unsigned count = 0;
  Mask whole = 0;
};
} // namespace

uint32_t mla::sim::copyBox(Wave &wave, uint64_t mapAddress,
                           ArrayRef<int32_t> corner, uint32_t target,
                           const Mbarrier &mbarrier) {
  auto refuse = [&](const Twine &message) {
    wave.fail("a tensor copy" + message);
    return 0;
  };
  const Launch &launch = wave.block.launch;
  uint64_t offset = mapAddress - Make_64(tensorMapAperture, 0);
  uint64_t index = offset / TensorMap::parameterBytes;
  if (offset % TensorMap::parameterBytes || index >= launch.tensorMaps.size())
    return refuse("'s map is not one of the kernel's parameters");
  const TensorMap &map = launch.tensorMaps[index];
  auto tensor = map.tensorOf(launch.arguments.data());
  if (!tensor)
    return refuse(formatv(" uses map {0}, whose address, sizes and strides are "
                          "not all positive",
                          index));
  if (corner.size() != map.rank)
    return refuse(formatv(" has {0} coordinates, but its map has rank {1}",
                          corner.size(), map.rank));
  if (target % targetAlignment)
    return refuse(formatv("'s destination {0:x} is not a multiple of {1}",
                          target, targetAlignment));
  int64_t left = int64_t{corner[0]} * map.elementBytes;
  if (left % chunkBytes)
    return refuse(formatv(" starts at byte {0} of a row, which is not a "
                          "multiple of {1}",
                          left, chunkBytes));

  int64_t width = int64_t{map.box[0]} * map.elementBytes;
  auto rowBytes = int64_t(tensor->sizes[0] * map.elementBytes);
  uint64_t numRows = product_of(drop_begin(map.box), uint64_t{1});
  ChunkMover mover(wave, mbarrier, target, map.swizzleBytes);
  for (uint64_t i = 0; i < numRows && !wave.block.error; ++i) {
    uint64_t row = tensor->address, rest = i;
    bool isInside = true;
    for (unsigned axis = 1; axis < map.rank; rest /= map.box[axis++]) {
      // A negative coordinate wraps round to beyond any size.
      uint64_t at = corner[axis] + rest % map.box[axis];
      isInside &= at < tensor->sizes[axis];
      row += at * tensor->strides[axis - 1];
    }
    for (int64_t x = left; x < left + width; x += chunkBytes)
      mover.add(row + x, isInside && x >= 0 ? rowBytes - x : 0);
  }
  mover.flush();
  return width * numRows;
}

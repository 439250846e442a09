// Puts tiles in shared memory.

#include "Staging.h"

using namespace mlir;

namespace mla {

/// The widest copy that gives every lane work, or 0 if there is none.
static unsigned copyBytesFor(LoadOp load, const GpuConfig &config) {
  TileShape shape = shapeOf(load.getType());
  if (shape.rank() != 2)
    return 0;
  unsigned bits = storageBits(load.getType());
  // One warp group does the copies of a kernel with partitions.
  unsigned threads = config.warpSpecialize
                         ? config.target->groupInstruction->warps()
                               << config.block.laneBits
                         : config.block.threads();
  unsigned most = std::min({shape.columns() * bits / 8,
                            shape.elements() * bits / 8 / threads,
                            load.getView().getDefiningOp<ViewOp>().getAlign()});
  for (unsigned bytes : config.target->copyBytes)
    if (bytes <= most)
      return bytes;
  return 0;
}

std::pair<Value, Value> putInBuffer(ImplicitLocOpBuilder &b, Value tile,
                                    const GpuConfig &config, bool mayCopy) {
  Value buffer = AllocOp::create(
      b, SharedType::get(b.getContext(), 1, tileType(tile)), nullptr);
  Value slot = arith::ConstantIntOp::create(b, 0, 32);
  auto load = tile.getDefiningOp<LoadOp>();
  if (unsigned bytes = load && mayCopy ? copyBytesFor(load, config) : 0) {
    CopyOp::create(b, load.getView(), load.getIndices(), buffer, slot, nullptr,
                   bytes, nullptr, ValueRange(), nullptr);
    CommitOp::create(b);
    WaitOp::create(b, buffer, 0, 0);
  } else {
    SharedStoreOp::create(b, tile, buffer, slot);
  }
  return {buffer, slot};
}

void eraseWaitFor(CopyOp copy) {
  while (isa<CommitOp, WaitOp>(copy->getNextNode()))
    copy->getNextNode()->erase();
}

LoadOp loadLike(CopyOp copy) {
  OpBuilder b(copy);
  return LoadOp::create(b, copy.getLoc(), copy.getBuffer().getType().getTile(),
                        copy.getView(), copy.getIndices());
}

} // namespace mla

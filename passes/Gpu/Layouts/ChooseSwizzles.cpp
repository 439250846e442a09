// Lays out each shared buffer for the fewest bank conflicts.

#include "DotOperands.h"
#include "GroupLayouts.h"

#include "mla/Layout/SharedLayout.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_CHOOSESWIZZLESPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// The index bits that are in registers for every use come first, so that all
/// of them move whole vectors. Elements of one word stay together.
static Bases sharedRegistersFirst(const TileShape &shape, unsigned elementBits,
                                  ArrayRef<BufferUse> uses) {
  uint32_t all = shape.elements() - 1;
  uint32_t word = all & (std::max(1u, 32 / elementBits) - 1);
  uint32_t common = all & ~word;
  for (const BufferUse &use : uses)
    common &= reachOf(use.layout.registers);
  Bases order = splitBits(word);
  order.append(splitBits(common));
  order.truncate(
      std::min<size_t>(order.size(), llvm::Log2_32(128 / elementBits)));
  order.append(splitBits(all & ~reachOf(order)));
  return order;
}

static Bases layOut(AllocOp alloc, const GpuConfig &config) {
  const GpuTarget &target = *config.target;
  SmallVector<BufferUse> uses;
  CopyOp copy;
  for (Operation *user : alloc->getUsers())
    if (auto load = dyn_cast<SharedLoadOp>(user))
      uses.push_back({target.sharedReads, layoutOf(load.getType())});
    else if (auto store = dyn_cast<SharedStoreOp>(user))
      uses.push_back(
          {target.sharedWrites, layoutOf(store.getValue().getType())});
    else if (isa<CopyOp>(user))
      copy = cast<CopyOp>(user);

  RankedTensorType tile = alloc.getType().getTile();
  TileShape shape = shapeOf(tile);
  unsigned bits = storageBits(tile);
  if (holdsSignals(alloc))
    return splitBits(shape.elements() - 1);
  if (isReadByGroups(alloc) || isWrittenInBulk(alloc))
    return hardwareOffsets(shape, bits, config.stripColumns(tile));
  Bases strips = stripOrder(shape, config.stripColumns(tile));
  // A copy's lanes write in order, so its swizzle is applied to the columns
  // that they read: rows may only move columns within a strip.
  if (copy)
    return chooseSwizzle(
               strips, bits, uses,
               {copy.getBytes(), 16,
                std::min(config.stripColumns(tile), shape.columns()) * bits / 8,
                shape.mask(0)})
        .offsets;

  // Wide accesses leave the swizzle few bits to move, so narrower ones may win.
  unsigned bankBytes = 4 * target.sharedReads.front().banks;
  std::optional<SharedLayout> best;
  SmallVector<Bases> orders{sharedRegistersFirst(shape, bits, uses),
                            splitBits(shape.elements() - 1), strips};
  if (Bases rows = rowsReadTogether(alloc); !rows.empty()) {
    rows.append(splitBits((shape.elements() - 1) & ~reachOf(rows)));
    orders = {rows};
  }
  for (unsigned widest : {16, 8, 4}) {
    for (const Bases &order : orders) {
      SharedLayout layout = chooseSwizzle(
          order, bits, uses,
          {4, std::max(widest, bits / 8), bankBytes, shape.elements() - 1});
      if (!best || std::tie(layout.cycles, layout.instructions) <
                       std::tie(best->cycles, best->instructions))
        best = layout;
    }
    if (!best->conflicts)
      break;
  }
  return best->offsets;
}

/// Puts the columns of an lhs in the order in which its dots take K.
static LogicalResult reorderColumns(AllocOp alloc, Bases &offsets) {
  SmallVector<Bases> orders;
  for (Operation *user : alloc->getUsers())
    if (auto dot = dyn_cast<GroupDotOp>(user); dot && dot.getLhs() == alloc)
      orders.push_back(orderOfK(dot));
  if (orders.empty())
    return success();
  if (!llvm::all_equal(orders))
    return emitError(alloc.getLoc(),
                     "impossible schedule: with warp_specialize, "
                     "dots want this tile in different orders");
  llvm::copy(composeMaps(offsets, invertMap(orders.front())), offsets.begin());
  return success();
}

namespace {
struct ChooseSwizzles
    : KernelPass<mla::impl::ChooseSwizzlesPassBase<ChooseSwizzles>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (failed(requireLayouts(kernel, config)))
      return failure();
    for (AllocOp alloc : collect<AllocOp>(kernel)) {
      Bases offsets = layOut(alloc, config);
      if (failed(reorderColumns(alloc, offsets)))
        return failure();
      alloc.getResult().setType(withOffsets(alloc.getType(), offsets));
    }
    return success();
  }
};
} // namespace

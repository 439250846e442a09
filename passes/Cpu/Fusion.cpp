// Decides which tiles get a buffer, and when a buffer is free to be
// overwritten.

#include "Fusion.h"

#include "mla/Dialect/TileOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mla;
using namespace mla::cpu;

/// Bounds the recursion over fused ops.
static constexpr unsigned maxDepth = 32;

Operation *cpu::outermostLoopSince(Value value, Operation *op) {
  Operation *loop = nullptr;
  while (op->getBlock() != value.getParentBlock()) {
    op = op->getParentOp();
    if (isa<scf::ForOp>(op))
      loop = op;
  }
  return loop;
}

/// Whether the user reads each element many times, or out of order.
static bool rereads(OpOperand &use) {
  if (auto dot = dyn_cast<DotOp>(use.getOwner()))
    return &use != &dot.getAccMutable();
  if (auto dequantize = dyn_cast<DequantizeOp>(use.getOwner()))
    return &use == &dequantize.getScalesMutable();
  return isa<BroadcastOp, ReshapeOp, TransposeTileOp>(use.getOwner());
}

/// Whether a read of the device's memory by `op` can wait until `user`.
static bool canDelayRead(Operation *op, Operation *user) {
  if (!isa<arith::ExtFOp, DequantizeOp>(user) ||
      user->getBlock() != op->getBlock())
    return false;
  return std::none_of(
      op->getIterator(), user->getIterator(), [](Operation &between) {
        return isa<StoreOp, ArriveOp, scf::ForOp, scf::IfOp>(between);
      });
}

static bool shouldFuse(Operation *op) {
  if (op->getNumResults() != 1 || !isTile(op->getResult(0)))
    return false;
  Value tile = op->getResult(0);
  if (llvm::any_of(tile.getUses(), rereads))
    return false;
  if (isa<SplatOp, RangeOp, BroadcastOp>(op))
    return true;
  if (!tile.hasOneUse())
    return false;
  Operation *user = *tile.user_begin();
  if (isa<LoadOp, arith::ExtFOp>(op))
    return canDelayRead(op, user);
  return op->hasTrait<OpTrait::Elementwise>() &&
         !outermostLoopSince(tile, user);
}

Fusion::Fusion(func::FuncOp kernel) {
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    unsigned depth = 1;
    for (Value operand : op->getOperands())
      depth = std::max(depth, depths.lookup(operand) + 1);
    if (depth < maxDepth && shouldFuse(op)) {
      depths[op->getResult(0)] = depth;
      return;
    }
    for (Value source : sourcesOf(op->getOperands()))
      readers[source].push_back(op);
  });
}

SetVector<Value> Fusion::sourcesOf(ValueRange values) const {
  SetVector<Value> sources;
  for (Value tile : llvm::make_filter_range(values, isTile)) {
    if (isFused(tile))
      sources.insert_range(sourcesOf(tile.getDefiningOp()->getOperands()));
    else
      sources.insert(tile);
  }
  return sources;
}

/// Whether `later` can run after `op`, within one run of `scope`.
static bool follows(Operation *later, Operation *op, Block *scope) {
  for (;; op = op->getParentOp()) {
    if (Operation *sibling = op->getBlock()->findAncestorOpInBlock(*later))
      return op->isBeforeInBlock(sibling);
    if (op->getBlock() == scope)
      return false;
  }
}

bool Fusion::diesAt(Value tile, Operation *op) const {
  return !outermostLoopSince(tile, op) &&
         llvm::none_of(readers.at(tile), [&](Operation *reader) {
           return follows(reader, op, tile.getParentBlock());
         });
}

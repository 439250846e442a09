// Keeps a loop-invariant lhs in a partition's spare registers.
//
// A dot whose N is short reads as much of lhs as of rhs, and shared memory
// cannot keep up with that. With room for 384 of 512 columns, one dot becomes
// three:
//
//     columns 0 to 255, and 256 to 383, from registers
//     columns 384 to 511, from a smaller buffer

#include "../../Formula.h"
#include "../Memory/Staging.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_HOLDOPERANDSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// A strip of the hardware's layout.
static constexpr int64_t narrowestPiece = 64;

static bool isWide(Value value) {
  return isTile(value) && tileType(value).getRank() == 2;
}

/// Whether any of a tile's columns can be made without the others.
static bool canSlice(Value tile, unsigned depth = 8) {
  Operation *op = tile.getDefiningOp();
  if (auto broadcast = dyn_cast_if_present<BroadcastOp>(op))
    return broadcast.getAxis() == 1;
  if (isa_and_present<LoadOp, SplatOp>(op))
    return true;
  return op && depth && op->hasTrait<OpTrait::Elementwise>() &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return canSlice(operand, depth - 1);
         });
}

static Value slice(Value tile, int64_t first, int64_t width) {
  Operation *op = tile.getDefiningOp();
  FormulaBuilder b(op);
  IRMapping pieces;
  for (Value operand : llvm::make_filter_range(op->getOperands(), isWide))
    pieces.map(operand, slice(operand, first, width));
  Operation *copy = b.clone(*op, pieces);
  copy->getResult(0).setType(
      tileType(tile).clone({tileType(tile).getDimSize(0), width}));
  if (auto load = dyn_cast<LoadOp>(copy)) {
    b.setInsertionPoint(load);
    OpOperand &column = load.getIndicesMutable()[load.getIndices().size() - 1];
    column.set(b.createOrFold<arith::AddIOp>(column.get(),
                                             b.integer(column.get(), first)));
  }
  return copy->getResult(0);
}

/// The one op that fills a buffer, if only loops' dots read it, as their lhs.
static Operation *findInvariantWriter(AllocOp buffer) {
  SmallVector<Operation *> writers;
  for (OpOperand &use : buffer->getUses()) {
    Operation *user = use.getOwner();
    auto dot = dyn_cast<GroupDotOp>(user);
    if (isa<CopyOp, SharedStoreOp>(user))
      writers.push_back(user);
    else if (!isa<WaitOp>(user) &&
             (!dot || dot.isSwapped() || use != dot.getLhsMutable() ||
              user->getParentOfType<scf::ForOp>() ==
                  buffer->getParentOfType<scf::ForOp>()))
      return nullptr;
  }
  return writers.size() == 1 ? writers.front() : nullptr;
}

/// Holds up to `registers` registers' worth of a buffer, and takes them off.
static void hold(AllocOp buffer, int64_t &registers, const GpuConfig &config) {
  Operation *writer = findInvariantWriter(buffer);
  if (!writer || storageBits(buffer.getType().getTile()) != 16)
    return;
  TileShape shape = shapeOf(buffer.getType().getTile());
  int64_t columns = shape.columns(),
          perRegister =
              std::max(1u, 2 * config.block.threads() / shape.size(0));
  int64_t held =
      registers * perRegister >= columns
          ? columns
          : registers * perRegister / narrowestPiece * narrowestPiece;
  auto copy = dyn_cast<CopyOp>(writer);
  if (held <= 0 ||
      (!copy && held < columns && !canSlice(writer->getOperand(0))))
    return;
  registers -= held / perRegister;
  Value tile = copy ? loadLike(copy) : writer->getOperand(0);
  if (copy)
    eraseWaitFor(copy);

  // Each piece starts on a multiple of its width. Copies start ahead of loads.
  struct Piece {
    int64_t first;
    Value lhs, slot;
  };
  SmallVector<Piece> pieces;
  ImplicitLocOpBuilder b(writer->getLoc(), writer);
  for (int64_t first = 0, width; first < columns; first += width) {
    width = first < held ? int64_t(llvm::bit_floor(uint64_t(held - first)))
                         : first & -first;
    Piece &piece = pieces.emplace_back(
        Piece{first, width == columns ? tile : slice(tile, first, width)});
    if (first >= held)
      std::tie(piece.lhs, piece.slot) = putInBuffer(b, piece.lhs, config);
  }
  writer->erase();
  for (Operation *user : llvm::to_vector(buffer->getUsers())) {
    auto dot = cast<GroupDotOp>(user);
    b.setInsertionPoint(dot);
    Value sums = dot.getAcc();
    for (const Piece &piece : pieces)
      sums = GroupDotOp::create(
          b, dot.getLoc(), sums, dot.getRhs(), dot.getRhsSlot(), piece.lhs,
          piece.slot, nullptr, dot.getFirstK() + piece.first, dot.getGroups(),
          dot.getTransposed(), /*async=*/false, nullptr);
    dot.replaceAllUsesWith(sums);
    dot.erase();
  }
}

/// The registers that a partition's dots and what follows them leave over.
static int64_t spareRegisters(PartitionOp partition, const GpuConfig &config) {
  // For addresses, the loops' state and a softmax's rows.
  constexpr int64_t reserved = 40;
  int64_t most = 0;
  for (scf::ForOp loop : collect<scf::ForOp>(partition)) {
    SmallVector<int64_t> chains;
    for (GroupDotOp dot : loop.getOps<GroupDotOp>())
      if (!dot.getAcc().getDefiningOp<GroupDotOp>())
        chains.push_back(dot.getType().getNumElements());
    most = std::max(most, llvm::sum_of(ArrayRef(chains).take_front(2)));
  }
  return int64_t(partition.getRegisters()) - reserved -
         most / config.block.threads();
}

/// Moves a wait down to the first reader of its buffer, so that the copies and
/// loads between them wait for memory together.
static void postpone(WaitOp wait) {
  if (wait.getBuffers().size() != 1 || wait.getGroups())
    return;
  Operation *first = nullptr;
  for (Operation *user : wait.getBuffers().front().getUsers())
    if (Operation *peer = wait->getBlock()->findAncestorOpInBlock(*user);
        peer && wait->isBeforeInBlock(peer) &&
        (!first || peer->isBeforeInBlock(first)))
      first = peer;
  if (isa_and_present<scf::ForOp>(first))
    wait->moveBefore(first);
}

namespace {
struct HoldOperands
    : KernelPass<mla::impl::HoldOperandsPassBase<HoldOperands>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    for (PartitionOp partition : kernel.getOps<PartitionOp>()) {
      // Several groups would each hold all of it.
      if (partition.getWarps() != config.target->groupInstruction->warps())
        continue;
      GpuConfig own = config.at(partition);
      int64_t registers = spareRegisters(partition, own);
      for (AllocOp buffer : collect<AllocOp>(partition))
        hold(buffer, registers, own);
      llvm::for_each(collect<WaitOp>(partition), postpone);
    }
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace

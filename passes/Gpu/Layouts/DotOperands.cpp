// The layouts that a dot asks of its operands and their scales.

#include "DotOperands.h"

#include "GroupLayouts.h"

using namespace mlir;
using namespace mla;

FailureOr<BlockDotLayouts>
mla::deriveLayouts(BlockDotOp dot,
                   const DenseMap<Operation *, DotLayouts> &earlier,
                   const GpuConfig &config) {
  const MatrixInstruction *instruction =
      config.target->findMatrixInstruction(dot.getInstruction());
  if (!instruction)
    return dot.emitOpError() << "names an instruction that "
                             << config.target->name << " does not have";
  ArrayRef<int32_t> warps = dot.getWarps();
  DotProblem problem = describeDot(
      dot.getLhs().getType(), dot.getRhs(), dot.getTransposed(),
      {unsigned(warps[0]), unsigned(warps[1]), unsigned(warps[2])}, config);
  if (dot.getScales())
    problem.block = blockLength(dot, dot.getRhs());
  if (auto widen = dot.getRhs().getDefiningOp<WidenOp>()) {
    for (Operation *user : widen->getUsers())
      if (auto known = earlier.find(user);
          known != earlier.end() &&
          cast<BlockDotOp>(user).getTransposed() != dot.getTransposed())
        problem.held = known->second.rhs;
  }
  DotLayouts layouts = deriveDotLayouts(
      *config.target, {*instruction, dot.getSwapped()}, problem, config.block);
  const Fragment &fragment = dot.getSwapped() ? instruction->a : instruction->b;
  uint32_t inner = reachOf(layouts.rhs.lanes) |
                   reachOf(ArrayRef(layouts.rhs.registers)
                               .take_front(fragment.registers.size()));
  if (inner % shapeOf(dot.getRhs().getType()).columns() >= problem.block)
    return dot.emitError() << "blocks of " << problem.block
                           << " elements are too short for scales that are "
                              "not stored as f8E8M0FNU";
  // No lane can read half a byte.
  if (problem.storedBits >= 8 || problem.held ||
      reachOf(layouts.rhs.registers) & 1)
    return BlockDotLayouts{layouts};
  TileShape rhs = shapeOf(dot.getRhs().getType());
  return BlockDotLayouts{layouts, coalescedLayout(rhs, problem.storedBits,
                                                  rhs.columns(), config.block)};
}

/// The layout of `op`'s scales, if `byBlock` is that of a tile with a column
/// for each block. Every lane has the columns that no block uses.
template <typename Op>
static Layout inScaleOrder(Op op, const Layout &byBlock) {
  Type scales = op.getScales().getType();
  SmallVector<int32_t> order = scaleColumns(scales, op.getOrder());
  uint32_t columns = shapeOf(scales).columns(), blocks = order.size();
  Layout layout = byBlock.project([&](uint32_t index) {
    return index / blocks * columns + order[index % blocks] - order.front();
  });
  layout.registers.append(
      splitBits((columns - 1) & ~uint32_t(order.back() - order.front())));
  return layout;
}

Layout mla::scalesLayout(WidenOp widen, const Layout &layout) {
  unsigned block = blockLength(widen, widen.getValues());
  return inScaleOrder(
      widen, layout.project([&](uint32_t index) { return index / block; }));
}

/// The scales' rows go with the columns of what they multiply, the sums or lhs,
/// and their blocks with those of rhs.
template <typename Op>
static Layout scalesInDot(Op dot, const DotLayouts &layouts) {
  TileShape rhs = shapeOf(dot.getRhs().getType());
  unsigned block = blockLength(dot, dot.getRhs());
  Layout layout = (dot.getTransposed() ? layouts.result : layouts.lhs)
                      .project([&](uint32_t index) {
                        return index % rhs.size(0) * (rhs.columns() / block);
                      });
  Layout blocks = layouts.rhs.project(
      [&](uint32_t index) { return index % rhs.columns() / block; });
  layout.registers.append(blocks.registers);
  for (auto [warp, own] : llvm::zip(layout.warps, blocks.warps))
    warp |= own;
  return inScaleOrder(dot, layout);
}

Layout mla::scalesLayout(BlockDotOp dot, const DotLayouts &layouts) {
  return scalesInDot(dot, layouts);
}

Layout mla::scalesLayout(GroupDotOp dot, const DotLayouts &layouts) {
  return scalesInDot(dot, layouts);
}

Layout mla::powersLayout(OpOperand &powers, const DotLayouts &layouts) {
  auto dot = cast<BlockDotOp>(powers.getOwner());
  uint32_t block = columnsOf(dot.getLhs()) / columnsOf(powers.get());
  return (powers == dot.getPowersMutable()[0] ? layouts.lhs : layouts.rhs)
      .project([&](uint32_t index) { return index / block; });
}

/// stmatrix moves squares of this many elements a side.
static constexpr unsigned matrixBits = 3;

Bases mla::rowsReadTogether(Value table) {
  TileShape shape = shapeOf(cast<SharedType>(table.getType()).getTile());
  if (!isInChannel(table) || shape.columns() < 1u << matrixBits)
    return {};
  Bases rows;
  for (Operation *user : table.getUsers()) {
    auto read = dyn_cast<SharedLoadOp>(user);
    if (!read)
      continue;
    auto widen =
        read->hasOneUse() ? dyn_cast<WidenOp>(*read->user_begin()) : nullptr;
    if (!widen || widen.getScales() != read || !scalesInPairs(widen) ||
        storageBits(read.getType()) != 16 || !read.getType().getEncoding())
      return {};
    rows = layoutOf(read.getType()).registers;
    llvm::erase_if(rows, [&](uint32_t bit) { return bit < shape.columns(); });
  }
  rows.truncate(rows.size() < matrixBits ? 0 : matrixBits);
  return rows;
}

Layout mla::transposingLayout(const TileShape &shape, ArrayRef<uint32_t> rows,
                              BlockShape block) {
  Bases order = splitBits(shape.columns() - 1);
  unsigned inRegisters = order.size() - (block.laneBits - matrixBits);
  llvm::append_range(order, rows);
  order.append(splitBits(shape.mask(0) & ~reachOf(rows)));
  return dealBits(order, inRegisters, block);
}

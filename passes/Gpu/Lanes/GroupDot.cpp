// Unrolls a dot into the instructions of a group of warps.

#include "../Layouts/GroupLayouts.h"
#include "Lanes.h"

using namespace mlir;

namespace mla {

/// The byte at which an instruction's operand starts. The hardware applies the
/// swizzle to the addresses that it forms, so this leaves it out.
static uint32_t startOf(const GpuConfig &config, RankedTensorType tile,
                        uint32_t row, uint32_t column) {
  TileShape shape = shapeOf(tile);
  Bases offsets = invertMap(stripOrder(shape, config.stripColumns(tile)));
  return applyMap(offsets, row * shape.columns() + column) * storageBits(tile) /
         8;
}

LaneTile multiplyInGroups(LaneBuilder &b, GroupDotOp op, GroupOperand lhs,
                          SharedSlot rhs, LaneTile acc) {
  GroupInstruction instruction =
      b.target.groupInstruction.value_or(GroupInstruction());
  RankedTensorType lhsTile = op.getLhsTile().dropEncoding(),
                   rhsTile = rhs.type.getTile().dropEncoding();
  uint32_t columns = acc.type.getDimSize(1);
  auto lhsAt = [&](uint32_t index, uint32_t k) {
    return startOf(b.config, lhsTile, index / columns, k);
  };
  auto rhsAt = [&](uint32_t index, uint32_t k) {
    return op.getTransposed() ? startOf(b.config, rhsTile, index % columns, k)
                              : startOf(b.config, rhsTile, k, index % columns);
  };

  // The warps of a group all name the corner of the group's share.
  Bases groups = acc.layout.warps;
  std::fill_n(groups.begin(), instruction.c.warps.size(), 0);
  auto ownStart = [&](SharedSlot slot, auto at) {
    return b.offsetBy(slot.start,
                      b.ofWarp(llvm::map_to_vector(groups, [&](uint32_t index) {
                        return at(index, 0);
                      })));
  };
  auto *lhsSlot = std::get_if<SharedSlot>(&lhs);
  Value lhsStart = lhsSlot ? ownStart(*lhsSlot, lhsAt) : nullptr,
        rhsStart = ownStart(rhs, rhsAt);

  uint32_t n = std::min(instruction.mostN, columns / op.getGroups()[1]);
  // ptxas holds each instruction to the registers that a thread starts with,
  // whatever its partition has.
  if (op->getParentOfType<PartitionOp>())
    while (n / 2 + 32 >
           registersAtLaunch(op->getParentOfType<func::FuncOp>(), b.config))
      n /= 2;
  ArrayRef<uint32_t> registers = acc.layout.registers;
  ArrayRef<uint32_t> inner = registers.take_front(
      instruction.c.registers.size() + llvm::Log2_32(n / instruction.leastN));
  ArrayRef<uint32_t> outer = registers.drop_front(inner.size());
  for (uint32_t i = 0; i < 1u << outer.size(); ++i) {
    uint32_t corner = applyMap(outer, i);
    SmallVector<int32_t> lhsOffsets, rhsOffsets;
    SmallVector<Value> words;
    for (uint32_t k = 0; k < lhsTile.getDimSize(1);
         k += instruction.k * 16 / storageBits(lhsTile)) {
      rhsOffsets.push_back(int32_t(rhsAt(corner, op.getFirstK() + k)));
      if (lhsSlot) {
        lhsOffsets.push_back(int32_t(lhsAt(corner, k)));
        continue;
      }
      const LaneTile &held = *std::get<const LaneTile *>(lhs);
      words.append(
          b.pack(held.gather(corner / columns * lhsTile.getDimSize(1) + k,
                             ArrayRef(held.layout.registers).take_front(3)),
                 held.elementType()));
    }
    SmallVector<Value> before = valuesOf(acc.gather(corner, inner));
    auto after = GroupMmaOp::create(
        b, ValueRange(before).getTypes(), lhsStart, rhsStart, before, words,
        lhsOffsets, rhsOffsets, lhsTile, rhsTile, op.getTransposed());
    acc.scatter(corner, inner, elementsOf(after->getResults()));
  }
  return acc;
}

/// The index bits of `rhs` that step from one instruction to the next. Those
/// that one read brings come first, and then those that share a row's scales.
static Bases stepsOf(GroupDotOp op, const LaneTile &rhs) {
  Bases steps(ArrayRef(rhs.layout.registers).drop_front(3));
  uint32_t columns = rhs.type.getDimSize(1);
  if (!op.getTransposed())
    llvm::sort(steps, [&](uint32_t first, uint32_t second) {
      auto rank = [&](uint32_t bit) {
        return bit < 8 ? 0 : bit == 16 * columns ? 1 : bit < columns ? 2 : 3;
      };
      return std::pair(rank(first), first) < std::pair(rank(second), second);
    });
  return steps;
}

/// Starts the instructions whose parts of `rhs` begin at `corners`.
static void startSteps(LaneBuilder &b, GroupDotOp op, Value lhs,
                       const LaneTile &rhs, ArrayRef<uint32_t> corners,
                       LaneTile &acc) {
  RankedTensorType lhsTile = op.getLhsTile().dropEncoding();
  TileShape shape = shapeOf(rhs.type);
  Bases inner(ArrayRef(acc.layout.registers).take_front(2));
  inner.append(splitBits(reachOf(acc.layout.registers) &
                         shapeOf(acc.type).mask(0) & ~reachOf(inner)));
  Bases positions = invertMap(orderOfK(op));
  while (!corners.empty()) {
    ArrayRef<uint32_t> batch = corners.take_front(op.getBatch());
    corners = corners.drop_front(batch.size());
    SmallVector<Value> words;
    for (uint32_t corner : batch)
      words.append(b.pack(
          rhs.gather(corner, ArrayRef(rhs.layout.registers).take_front(3)),
          rhs.elementType()));
    ValueRange ready =
        OpenBatchOp::create(b, ValueRange(words).getTypes(), words)
            .getResults();
    for (auto [nth, corner] : llvm::enumerate(batch)) {
      uint32_t n = shape.coordinate(corner, !op.getTransposed()),
               k = shape.coordinate(corner, op.getTransposed());
      SmallVector<Value> before = valuesOf(acc.gather(n, inner));
      auto after = GroupMmaOp::create(
          b, ValueRange(before).getTypes(), nullptr, lhs, before,
          ready.slice(4 * nth, 4), ArrayRef<int32_t>(),
          int32_t(startOf(b.config, lhsTile, 0, applyMap(positions, k))),
          lhsTile, lhsTile, /*transposed=*/true);
      acc.scatter(n, inner, elementsOf(after->getResults()));
    }
    CloseBatchOp::create(b, op.getPending());
  }
}

LaneTile multiplySwapped(LaneBuilder &b, GroupDotOp op, SharedSlot lhs,
                         const LaneTile &rhs, LaneTile acc,
                         const LaneTile *scales) {
  uint32_t columns = acc.type.getDimSize(1);
  Value ownRows = b.offsetBy(
      lhs.start,
      b.ofWarp(llvm::map_to_vector(acc.layout.warps, [&](uint32_t index) {
        return startOf(b.config, op.getLhsTile(), index / columns, 0);
      })));
  Bases steps = stepsOf(op, rhs);
  SmallVector<uint32_t> corners =
      llvm::map_to_vector(llvm::seq(1u << steps.size()),
                          [&](uint32_t i) { return applyMap(steps, i); });
  if (!scales) {
    startSteps(b, op, ownRows, rhs, corners, acc);
    return acc;
  }
  uint32_t k = rhs.type.getDimSize(1), length = blockLength(op, op.getRhs());
  for (auto [block, column] :
       llvm::enumerate(scaleColumns(scales->type, op.getOrder()))) {
    LaneTile sums(acc.type);
    llvm::fill(sums.elements, Element{b.real(0)});
    startSteps(b, op, ownRows, rhs,
               llvm::filter_to_vector(corners,
                                      [&](uint32_t corner) {
                                        return corner % k / length == block;
                                      }),
               sums);
    awaitDots(b, sums);
    for (auto [reg, total] : llvm::enumerate(acc.elements)) {
      uint32_t n = acc.layout.indexOf(reg) % columns;
      total.value = math::FmaOp::create(
          b, sums.elements[reg].value,
          scales->at(n * scales->type.getDimSize(1) + column).value,
          total.value);
    }
  }
  return acc;
}

void awaitDots(LaneBuilder &b, MutableArrayRef<LaneTile> sums) {
  SmallVector<Value> running;
  for (const LaneTile &tile : sums)
    running.append(valuesOf(tile.elements));
  ValueRange done =
      AwaitDotsOp::create(b, ValueRange(running).getTypes(), running)
          .getResults();
  for (LaneTile &tile : sums) {
    tile.elements = elementsOf(done.take_front(tile.elements.size()));
    done = done.drop_front(tile.elements.size());
  }
}

} // namespace mla

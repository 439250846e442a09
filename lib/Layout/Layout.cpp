// Where a tile's elements live.

#include "mla/Layout/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace llvm;

namespace mla {

uint32_t TileShape::stride(unsigned axis) const {
  return product_of(ArrayRef(sizes).drop_front(axis + 1));
}

uint32_t TileShape::dropAxis(uint32_t index, unsigned axis) const {
  uint32_t inner = stride(axis);
  return index / (inner * size(axis)) * inner + index % inner;
}

unsigned Layout::registerOf(uint32_t index) const {
  unsigned reg = 0;
  for (size_t bit = 0; bit < registers.size(); ++bit)
    if (index & registers[bit])
      reg |= 1u << bit;
  return reg;
}

Bases Layout::threads() const {
  Bases both = lanes;
  both.append(warps);
  return both;
}

Layout Layout::project(function_ref<uint32_t(uint32_t)> image) const {
  Layout result = *this;
  for (Bases *bases : {&result.registers, &result.lanes, &result.warps})
    for (uint32_t &base : *bases)
      base = image(base);
  erase(result.registers, 0);
  return result;
}

Layout Layout::dropAxis(const TileShape &shape, unsigned axis) const {
  return project([&](uint32_t index) { return shape.dropAxis(index, axis); });
}

Layout dealBits(ArrayRef<uint32_t> order, unsigned vectorBits,
                BlockShape block) {
  auto take = [&](size_t count) {
    Bases taken(order.take_front(count));
    order = order.drop_front(taken.size());
    taken.resize(count, 0);
    return taken;
  };
  Layout layout;
  layout.registers = take(std::min<size_t>(vectorBits, order.size()));
  layout.lanes = take(block.laneBits);
  layout.warps = take(block.warpBits);
  layout.registers.append(order.begin(), order.end());
  return layout;
}

Bases stripOrder(const TileShape &shape, unsigned stripColumns) {
  uint32_t columns = shape.columns() - 1;
  uint32_t strip = columns & (stripColumns - 1);
  Bases order = splitBits(strip);
  order.append(splitBits((shape.elements() - 1) & ~columns));
  order.append(splitBits(columns & ~strip));
  return order;
}

Layout coalescedLayout(const TileShape &shape, unsigned elementBits,
                       unsigned stripColumns, BlockShape block) {
  // A word at least, so that narrow elements stay packed, and 16 bytes at most.
  unsigned vector =
      std::clamp(shape.elements() / block.threads(),
                 std::max(1u, 32 / elementBits), 128 / elementBits);
  return dealBits(stripOrder(shape, stripColumns),
                  Log2_32(std::min(vector, shape.columns())), block);
}

unsigned contiguousElements(const Layout &layout, const TileShape &shape) {
  uint32_t held = reachOf(layout.registers) & (shape.columns() - 1);
  return 1u << countr_one(held);
}

Layout transposePairs(Layout layout) {
  std::swap(layout.registers[0], layout.lanes[2]);
  std::swap(layout.lanes[0], layout.lanes[3]);
  std::swap(layout.lanes[1], layout.lanes[4]);
  return layout;
}

Layout gatherInLanes(Layout layout, const TileShape &shape, unsigned count) {
  for (uint32_t &lane : layout.lanes) {
    auto *spare = find_if(layout.registers, [&](uint32_t base) {
      return base >= count && base < shape.columns();
    });
    if (lane && lane < count && spare != layout.registers.end())
      std::swap(lane, *spare);
  }
  // With more than that in a lane, its neighbour takes every other run.
  auto *next = find(layout.registers, count);
  if (next != layout.registers.end() && layout.lanes[0] > count &&
      layout.lanes[0] < shape.columns())
    std::swap(layout.lanes[0], *next);
  return layout;
}

LayoutChange::LayoutChange(const Layout &from, const Layout &to) {
  auto moves = [](ArrayRef<uint32_t> before, ArrayRef<uint32_t> after) {
    return any_of(zip(before, after), [](auto pair) {
      auto [source, result] = pair;
      return source && source != result;
    });
  };
  crossesWarps = moves(from.warps, to.warps);
  crossesLanes = moves(from.lanes, to.lanes);
  selectedBits = reachOf(from.registers) & reachOf(to.threads());
  if (from.lanes.size() == 5 && !from.registers.empty() &&
      !to.registers.empty()) {
    Layout moved = transposePairs(from);
    isTransposition = moved.threads() == to.threads() &&
                      moved.registers[0] == to.registers[0];
    isSwap = from.warps == to.warps && from.registers[0] == to.registers[0] &&
             all_of(zip(from.lanes, to.lanes), [&](auto pair) {
               auto [before, after] = pair;
               return before == after || (is_contained(to.registers, before) &&
                                          is_contained(from.registers, after));
             });
  }
}

} // namespace mla

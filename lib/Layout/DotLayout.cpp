// The layouts of a dot's operands.

#include "mla/Layout/DotLayout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"

#include <optional>

using namespace llvm;

namespace mla {

using Axis = MatrixBit::Axis;
static constexpr Axis M = MatrixBit::M, N = MatrixBit::N, K = MatrixBit::K;

OrientedInstruction::OrientedInstruction(const MatrixInstruction &instruction,
                                         bool swapped)
    : sizes{instruction.m, instruction.n, instruction.k}, lhs(instruction.a),
      rhs(instruction.b), result(instruction.c) {
  if (!swapped)
    return;
  std::swap(sizes[M], sizes[N]);
  std::swap(lhs, rhs);
  for (Fragment *fragment : {&lhs, &rhs, &result})
    for (MatrixBit &bit :
         concat<MatrixBit>(fragment->registers, fragment->lanes))
      if (bit.axis != K)
        bit.axis = bit.axis == M ? N : M;
}

namespace {
/// The coordinate, along its axis, that each bit of the instruction stands for.
struct Placement {
  std::array<Bases, 3> inner;
  /// The coordinates that are left to step from one instruction to the next.
  std::array<uint32_t, 3> outer;
  /// Instructions for each element of `rhs`, to read and rearrange it.
  double cost = 0;

  uint32_t &of(MatrixBit bit) { return inner[bit.axis][bit.bit]; }
};
} // namespace

/// Places the bits so that `read` can fetch `rhs`. With no `read`, they keep
/// their own order.
static std::optional<Placement> place(const OrientedInstruction &instruction,
                                      const DotProblem &problem,
                                      const SharedAccess *read) {
  Placement placement;
  for (Axis axis : {M, N, K}) {
    placement.inner[axis].assign(Log2_32(instruction.sizes[axis]), 0);
    placement.outer[axis] = problem.sizes[axis] / problem.warps[axis] - 1;
  }
  auto claim = [&](MatrixBit bit, uint32_t coordinate) {
    if (!(placement.outer[bit.axis] & coordinate))
      return false;
    placement.of(bit) = coordinate;
    placement.outer[bit.axis] &= ~coordinate;
    return true;
  };

  Axis dense = problem.transposed ? K : N;
  if (problem.held) {
    if (read)
      return std::nullopt;
    Layout arriving = transposePairs(*problem.held);
    auto adopt = [&](MatrixBit bit, uint32_t index) {
      return claim(bit,
                   bit.axis == dense ? index : index / problem.sizes[dense]);
    };
    if (!adopt(instruction.rhs.registers.front(), arriving.registers.front()))
      return std::nullopt;
    for (auto [bit, index] : zip(instruction.rhs.lanes, arriving.lanes))
      if (!adopt(bit, index))
        return std::nullopt;
  }
  uint32_t unit = read ? read->unitBits / problem.storedBits : 1;
  if (unit == 0 || unit - 1 > placement.outer[dense])
    return std::nullopt;
  if (read)
    for (auto [i, lane] : enumerate(read->unitLanes)) {
      MatrixBit bit = instruction.rhs.lanes[lane];
      if (bit.axis != dense || !claim(bit, unit << i))
        return std::nullopt;
    }

  // A unit arrives in one lane, so its bits can only be registers.
  Bases unitBits = splitBits(unit - 1);
  if (auto *pair = find(unitBits, std::min(problem.pairDistance, unit / 2));
      pair != unitBits.end())
    std::rotate(unitBits.begin(), pair, pair + 1);
  ArrayRef<uint32_t> spare = unitBits;
  for (MatrixBit bit : instruction.rhs.registers)
    if (bit.axis == dense && !spare.empty())
      claim(bit, spare.consume_front());
  // The other bits are free. Along k they go in the order in which a result
  // holds its n, so that one dot's result is as close as can be to the next
  // one's lhs.
  size_t held = count_if(instruction.result.registers,
                         [](MatrixBit bit) { return bit.axis == N; });
  SmallVector<MatrixBit> order(
      ArrayRef(instruction.rhs.registers).take_front(held));
  append_range(order, instruction.rhs.lanes);
  erase_if(order, [](MatrixBit bit) { return bit.axis != K; });
  for (Axis axis : {M, N, K})
    for (unsigned bit = 0; bit < placement.inner[axis].size(); ++bit)
      order.push_back({axis, bit});
  for (MatrixBit bit : order) {
    uint32_t free =
        placement.outer[bit.axis] & ~(bit.axis == dense ? reachOf(spare) : 0);
    if (!placement.of(bit) && !claim(bit, free & -free))
      return std::nullopt;
  }
  if ((read || problem.held) &&
      reachOf(placement.inner[dense]) >= problem.block)
    return std::nullopt;
  if (!read)
    return placement;

  unsigned perLane = problem.sizes[N] / problem.warps[N] * problem.sizes[K] /
                         problem.warps[K] >>
                     instruction.rhs.lanes.size();
  unsigned perRead = read->bitsPerLane() / problem.storedBits;
  if (perRead > perLane)
    return std::nullopt;
  // Neighbours along k share a word in the instruction. If they do not arrive
  // in one, each word has to be put together.
  bool arrivesPaired =
      dense == K ? unit > 1
                 : unit == problem.pairDistance && read->unitCountBits() > 0;
  placement.cost = 1.0 / perRead + (arrivesPaired ? 0 : 0.5) +
                   (problem.scaled ? 2.0 / unit : 0);
  // Neighbouring lanes of a plain read would meet in the same banks.
  if (problem.fixedSwizzle && read->name.empty())
    placement.cost += 0.5 / perRead;
  return placement;
}

DotLayouts deriveDotLayouts(const GpuTarget &target,
                            const OrientedInstruction &instruction,
                            const DotProblem &problem, BlockShape block) {
  if (problem.held &&
      (target.transposition.empty() || !place(instruction, problem, nullptr))) {
    DotProblem afresh = problem;
    afresh.held.reset();
    return deriveDotLayouts(target, instruction, afresh, block);
  }
  std::optional<Placement> best;
  for (const SharedAccess &read : target.sharedReads)
    if (auto placement = place(instruction, problem, &read))
      if (!best || placement->cost < best->cost)
        best = placement;
  Placement placement =
      best.value_or(place(instruction, problem, nullptr).value_or(Placement{}));

  // A stride of 0 leaves out an axis that the tile does not have.
  auto layOut = [&](const Fragment &fragment, std::array<uint32_t, 3> strides,
                    uint32_t sumStride = 0) {
    Layout layout;
    for (MatrixBit bit : fragment.registers)
      layout.registers.push_back(placement.of(bit) * strides[bit.axis]);
    for (MatrixBit bit : fragment.lanes)
      layout.lanes.push_back(placement.of(bit) * strides[bit.axis]);
    for (Axis axis : {K, N, M})
      if (strides[axis])
        layout.registers.append(
            splitBits(placement.outer[axis] * strides[axis]));
    for (Axis axis : {N, K, M}) {
      uint32_t stride =
          axis == K && sumStride
              ? sumStride
              : problem.sizes[axis] / problem.warps[axis] * strides[axis];
      for (uint32_t warp = 1; warp < problem.warps[axis]; warp *= 2)
        layout.warps.push_back(warp * stride);
    }
    layout.warps.resize(block.warpBits, 0);
    return layout;
  };
  auto [m, n, k] = problem.sizes;
  return {layOut(instruction.lhs, {k, 0, 1}),
          layOut(instruction.rhs,
                 {0, problem.transposed ? k : 1, problem.transposed ? 1 : n}),
          layOut(instruction.result, {n, 1, 0}, m * n)};
}

Layout groupResultLayout(const GroupInstruction &instruction,
                         const TileShape &shape, unsigned mGroups,
                         unsigned nGroups, BlockShape block) {
  auto place = [&](ArrayRef<MatrixBit> bits) {
    return map_to_vector<8>(
        bits, [&](MatrixBit bit) { return shape.stride(bit.axis) << bit.bit; });
  };
  Layout layout{place(instruction.c.registers), place(instruction.c.lanes),
                place(instruction.c.warps)};
  uint32_t n = shape.size(N) / nGroups, m = shape.size(M) / mGroups;
  layout.registers.append(splitBits(n - instruction.leastN));
  layout.registers.append(splitBits((m - instruction.m) * shape.columns()));
  layout.warps.append(splitBits(shape.size(N) - n));
  layout.warps.append(splitBits((shape.size(M) - m) * shape.columns()));
  layout.warps.resize(block.warpBits, 0);
  return layout;
}

Bases hardwareOffsets(const TileShape &shape, unsigned elementBits,
                      unsigned stripColumns) {
  uint32_t piece = 128 / elementBits, line = 8 * piece;
  uint32_t pieces = std::min(stripColumns, shape.columns()) / piece;
  Bases offsets = invertMap(stripOrder(shape, stripColumns));
  for (uint32_t &offset : offsets)
    offset ^= offset / line % pieces * piece;
  return offsets;
}

} // namespace mla

// Unrolls a dot into matrix instructions.

#include "Lanes.h"

#include "mla/Layout/DotLayout.h"

using namespace mlir;

namespace mla {

namespace {
/// The registers of one operand: those of an instruction, and those that step
/// from one instruction to the next.
struct Operand {
  Operand(const LaneTile &tile, const Fragment &fragment)
      : shape(shapeOf(tile.type)),
        inner(ArrayRef(tile.layout.registers)
                  .take_front(fragment.registers.size())),
        outer(reachOf(tile.layout.registers) & ~reachOf(inner)) {}

  /// The coordinates along `axis` at which instructions start.
  SmallVector<uint32_t> steps(unsigned axis) const {
    Bases bits = splitBits(shape.coordinate(outer, axis));
    return llvm::map_to_vector(llvm::seq(1u << bits.size()),
                               [&](uint32_t i) { return applyMap(bits, i); });
  }

  TileShape shape;
  ArrayRef<uint32_t> inner;
  uint32_t outer;
};

class DotUnroller {
public:
  DotUnroller(LaneBuilder &b, BlockDotOp op, const LaneTile &lhs,
              const LaneTile &rhs, const LaneTile &acc,
              ArrayRef<const LaneTile *> factors)
      : b(b), op(op), lhs(lhs), rhs(rhs),
        scales(op.getScales() ? factors.front() : nullptr),
        powers(factors.drop_front(scales ? 1 : 0)),
        instruction(*b.target.findMatrixInstruction(op.getInstruction()),
                    op.getSwapped()),
        left(lhs, instruction.lhs), right(rhs, instruction.rhs),
        sums(acc, instruction.result) {
    if (scales)
      order = scaleColumns(scales->type, op.getOrder());
  }

  SmallVector<uint32_t> kSteps() const { return left.steps(1); }
  /// `acc` plus the products at the given steps along K.
  LaneTile accumulate(LaneTile acc, ArrayRef<uint32_t> steps);
  LaneTile zeros() const;
  uint32_t blockOf(uint32_t column) const {
    return column * order.size() / right.shape.columns();
  }
  Value scaleAt(uint32_t row, uint32_t block) const {
    return scales->at(row * scales->type.getDimSize(1) + order[block]).value;
  }

private:
  SmallVector<Value> packLhs(uint32_t m, uint32_t k,
                             std::optional<uint32_t> block);
  SmallVector<Value> powersAt(uint32_t m, uint32_t n, uint32_t k);
  void step(LaneTile &acc, uint32_t k);

  LaneBuilder &b;
  BlockDotOp op;
  const LaneTile &lhs, &rhs, *scales;
  ArrayRef<const LaneTile *> powers;
  SmallVector<int32_t> order;
  OrientedInstruction instruction;
  Operand left, right, sums;
};
} // namespace

LaneTile DotUnroller::zeros() const {
  LaneTile tile(op->getResult(0).getType());
  llvm::fill(tile.elements, Element{b.real(0)});
  return tile;
}

/// One instruction's part of lhs, times the scales of a `block` along N.
SmallVector<Value> DotUnroller::packLhs(uint32_t m, uint32_t k,
                                        std::optional<uint32_t> block) {
  SmallVector<Element> elements =
      lhs.gather(m * left.shape.columns() + k, left.inner);
  if (block)
    multiplyEach(b, elements, [&](size_t i) {
      return scaleAt(k + applyMap(left.inner, i) % left.shape.columns(),
                     *block);
    });
  return b.pack(elements, rhs.elementType());
}

/// For one instruction, in the order of its operands.
SmallVector<Value> DotUnroller::powersAt(uint32_t m, uint32_t n, uint32_t k) {
  SmallVector<Value> words;
  for (auto [tile, row] : llvm::zip(powers, std::array{m, n})) {
    uint32_t blocks = tile->type.getDimSize(1);
    words.append(
        b.pack(tile->at(row * blocks + k * blocks / left.shape.columns()),
               tile->elementType()));
  }
  if (op.getSwapped())
    std::ranges::reverse(words);
  return words;
}

void DotUnroller::step(LaneTile &acc, uint32_t k) {
  unsigned nAxis = op.getTransposed() ? 0 : 1;
  for (uint32_t m : left.steps(0)) {
    SmallVector<Value> x;
    std::optional<uint32_t> packed;
    for (uint32_t n : right.steps(nAxis)) {
      std::optional<uint32_t> block;
      if (scales && !op.getTransposed())
        block = blockOf(n);
      if (x.empty() || block != packed)
        x = packLhs(m, k, packed = block);
      uint32_t first =
          n * right.shape.stride(nAxis) + k * right.shape.stride(1 - nAxis);
      SmallVector<Value> y =
          b.pack(rhs.gather(first, right.inner), rhs.elementType());
      uint32_t corner = m * sums.shape.columns() + n;
      SmallVector<Value> before = valuesOf(acc.gather(corner, sums.inner));
      auto after = MmaOp::create(
          b, ValueRange(before).getTypes(), op.getSwapped() ? y : x,
          op.getSwapped() ? x : y, before, powersAt(m, n, k),
          op.getInstruction(), op.getShift());
      acc.scatter(corner, sums.inner, elementsOf(after->getResults()));
    }
  }
}

LaneTile DotUnroller::accumulate(LaneTile acc, ArrayRef<uint32_t> steps) {
  // An instruction waits for the one before it on the same sums. Where there
  // are few, a long K is summed in several interleaved parts.
  unsigned wanted = b.target.accumulatorChains >> llvm::popcount(sums.outer);
  SmallVector<LaneTile, 4> chains{std::move(acc)};
  while (chains.size() < std::min<size_t>(wanted, steps.size() / 4))
    chains.push_back(zeros());
  for (auto [i, k] : llvm::enumerate(steps))
    step(chains[i % chains.size()], k);
  for (const LaneTile &chain : llvm::drop_begin(chains))
    for (auto [total, part] :
         llvm::zip(chains.front().elements, chain.elements))
      total.value = arith::AddFOp::create(b, total.value, part.value);
  return chains.front();
}

LaneTile multiply(LaneBuilder &b, BlockDotOp op, const LaneTile &lhs,
                  const LaneTile &rhs, LaneTile acc,
                  ArrayRef<const LaneTile *> factors) {
  DotUnroller unroller(b, op, lhs, rhs, acc, factors);
  SmallVector<uint32_t> steps = unroller.kSteps();
  if (!op.getScales() || !op.getTransposed())
    return unroller.accumulate(acc, steps);

  for (ArrayRef<uint32_t> rest = steps; !rest.empty();) {
    uint32_t block = unroller.blockOf(rest.front());
    ArrayRef<uint32_t> own = rest.take_while(
        [&](uint32_t k) { return unroller.blockOf(k) == block; });
    rest = rest.drop_front(own.size());
    LaneTile sums = unroller.accumulate(unroller.zeros(), own);
    for (auto [reg, total] : llvm::enumerate(acc.elements)) {
      uint32_t n = acc.layout.indexOf(reg) % acc.type.getShape().back();
      total.value = math::FmaOp::create(
          b, sums.elements[reg].value, unroller.scaleAt(n, block), total.value);
    }
  }
  return acc;
}

} // namespace mla

// Reductions and layout changes within one warp.

#include "Lanes.h"

using namespace mlir;

namespace mla {

static Value combine(LaneBuilder &b, ReduceKind kind, Value x, Value y) {
  bool isFloat = isa<FloatType>(getElementTypeOrSelf(x));
  switch (kind) {
  case ReduceKind::Add:
    return isFloat ? Value(arith::AddFOp::create(
                         b, x, y, arith::FastMathFlags::contract))
                   : arith::AddIOp::create(b, x, y);
  case ReduceKind::Max:
    return isFloat ? Value(arith::MaxNumFOp::create(b, x, y))
                   : arith::MaxSIOp::create(b, x, y);
  case ReduceKind::Min:
    return isFloat ? Value(arith::MinNumFOp::create(b, x, y))
                   : arith::MinSIOp::create(b, x, y);
  case ReduceKind::Any:
    return arith::OrIOp::create(b, x, y);
  }
  llvm_unreachable("unknown kind of reduction");
}

/// A tree of threes: chips have three-operand forms of most of these.
static Value combineAll(LaneBuilder &b, ReduceKind kind,
                        ArrayRef<Element> elements) {
  if (elements.size() == 1)
    return elements.front().value;
  size_t third = llvm::divideCeil(elements.size(), 3);
  Value result = combineAll(b, kind, elements.take_front(third));
  for (size_t at = third; at < elements.size(); at += third)
    result =
        combine(b, kind, result,
                combineAll(b, kind, elements.drop_front(at).take_front(third)));
  return result;
}

SmallVector<Element> reduceInLane(LaneBuilder &b, ReduceKind kind,
                                  const LaneTile &source, uint32_t reduced) {
  Bases kept, combined;
  for (uint32_t base : source.layout.registers)
    (base & reduced ? combined : kept).push_back(base);
  SmallVector<Element> results;
  for (uint32_t i = 0; i < 1u << kept.size(); ++i)
    results.push_back(
        {combineAll(b, kind, source.gather(applyMap(kept, i), combined))});
  return results;
}

LaneTile largestSizesInLane(LaneBuilder &b, const LaneTile &source,
                            uint32_t reduced) {
  Type type = source.elementType();
  LaneTile tile = source;
  tile.layout.registers.erase(tile.layout.registers.begin());
  tile.elements =
      llvm::map_to_vector(b.pack(source.elements, type), [&](Value word) {
        return Element{b.reinterpret(word, VectorType::get(2, type))};
      });
  // Both extremes take fewer instructions than the magnitudes would.
  SmallVector<Element> tops = reduceInLane(b, ReduceKind::Max, tile, reduced),
                       bottoms =
                           reduceInLane(b, ReduceKind::Min, tile, reduced);
  for (auto [top, bottom] : llvm::zip(tops, bottoms)) {
    Value pair =
        arith::MaxNumFOp::create(b, math::AbsFOp::create(b, top.value),
                                 math::AbsFOp::create(b, bottom.value));
    SmallVector<Element> halves =
        b.unpack(b.reinterpret(pair, b.getI32Type()), type, 2);
    top.value = combineAll(b, ReduceKind::Max, extendToF32(b, halves, type));
  }
  llvm::erase_if(tile.layout.registers,
                 [&](uint32_t base) { return base & reduced; });
  tile.type = tile.type.clone(b.getF32Type());
  tile.elements = tops;
  return tile;
}

SmallVector<Element> reduceInWarp(LaneBuilder &b, ReduceKind kind,
                                  const LaneTile &source, uint32_t reduced) {
  SmallVector<Element> results = reduceInLane(b, kind, source, reduced);
  Type type = source.elementType();
  uint32_t lanes = reachOf(source.layout.lanes);
  if (kind == ReduceKind::Any && lanes && !(lanes & ~reduced)) {
    for (Element &result : results)
      result.value = VoteOp::create(b, result.value);
    return results;
  }
  for (auto [bit, base] : llvm::enumerate(source.layout.lanes)) {
    if (!(base & reduced))
      continue;
    for (Element &result : results) {
      SmallVector<Value> first, second;
      for (Value word : b.pack(result, type)) {
        auto exchange = ExchangeOp::create(b, word, 1u << bit);
        first.push_back(exchange.getFirst());
        second.push_back(exchange.getSecond());
      }
      result.value = combine(b, kind, b.unpack(first, type, 1)[0].value,
                             b.unpack(second, type, 1)[0].value);
    }
  }
  return results;
}

static LaneTile transposeInWarp(LaneBuilder &b, const LaneTile &source,
                                LaneTile result) {
  for (unsigned reg = 0; reg < result.elements.size(); reg += 2) {
    Value word = b.pack(source.gather(result.layout.indexOf(reg),
                                      source.layout.registers.front()),
                        source.elementType())
                     .front();
    word = TransposeOp::create(b, word);
    result.elements[reg] = {word, 0};
    result.elements[reg + 1] = {word, 1};
  }
  return result;
}

/// Swaps a lane bit with the register bit that stands for `index`. Of each two
/// words, a lane keeps one and trades the other.
static LaneTile swapWords(LaneBuilder &b, const LaneTile &source, unsigned lane,
                          uint32_t index) {
  Layout layout = source.layout;
  uint32_t before = layout.lanes[lane], pair = layout.registers.front();
  std::swap(layout.lanes[lane], *llvm::find(layout.registers, index));
  LaneTile result(withLayout(source.type, layout));
  Value own = b.ofThread(splitBits((1u << b.target.laneBits) - 1));
  Value isHigh = arith::CmpIOp::create(b, arith::CmpIPredicate::ne,
                                       b.mask(own, 1u << lane), b.word(0));
  auto pick = [&](Value high, Value low) -> Value {
    return arith::SelectOp::create(b, isHigh, high, low);
  };
  Type type = source.elementType();
  Bases others = splitBits(reachOf(layout.registers) & ~before & ~pair);
  for (uint32_t i = 0; i < 1u << others.size(); ++i) {
    uint32_t first = applyMap(others, i);
    SmallVector<Value> words =
        b.pack(source.gather(first, {pair, index}), type);
    Value traded = ShuffleOp::create(b, pick(words[0], words[1]),
                                     b.with<arith::XOrIOp>(own, 1u << lane));
    result.scatter(
        first, {pair, before},
        b.unpack({pick(traded, words[0]), pick(words[1], traded)}, type, 4));
  }
  return result;
}

LaneTile convertInWarp(LaneBuilder &b, const LaneTile &source,
                       Type resultType) {
  LaneTile result(resultType);
  LayoutChange change(source.layout, result.layout);
  if (transposesInRegisters(change, resultType, b.target))
    return transposeInWarp(b, source, result);
  if (swapsWords(change, resultType))
    for (auto [lane, index] : llvm::enumerate(result.layout.lanes))
      if (index != source.layout.lanes[lane])
        return convertInWarp(b, swapWords(b, source, lane, index), resultType);
  Type type = source.elementType();
  auto laneOf = [&](uint32_t index) {
    return Layout{source.layout.lanes, {}, {}}.registerOf(index);
  };
  Bases threads = result.layout.threads();
  Value ownLane = change.crossesLanes
                      ? b.ofThread(llvm::map_to_vector(threads, laneOf))
                      : nullptr;
  // A choice that the whole warp makes alike can be made before the shuffle.
  Bases byWarp = splitBits(change.selectedBits & reachOf(result.layout.warps));
  Bases byLane = splitBits(change.selectedBits & reachOf(result.layout.lanes));
  Bases selected = byLane;
  selected.append(byWarp);
  auto choose = [&](SmallVector<Element> &choices, ArrayRef<uint32_t> bits) {
    for (uint32_t bit : llvm::reverse(bits)) {
      Value isSet =
          arith::CmpIOp::create(b, arith::CmpIPredicate::ne,
                                b.mask(b.ofThread(threads), bit), b.word(0));
      size_t half = choices.size() / 2;
      for (size_t i = 0; i < half; ++i)
        choices[i].value = arith::SelectOp::create(
            b, isSet, choices[half + i].value, choices[i].value);
      choices.truncate(half);
    }
  };

  for (auto [reg, element] : llvm::enumerate(result.elements)) {
    uint32_t index = result.layout.indexOf(reg);
    SmallVector<Element> choices = source.gather(index, selected);
    choose(choices, byWarp);
    if (ownLane)
      for (Element &choice : choices) {
        SmallVector<Value> words = b.pack(choice, type);
        for (Value &word : words)
          word = ShuffleOp::create(
              b, word, b.with<arith::OrIOp>(ownLane, laneOf(index)));
        choice = b.unpack(words, type, 1).front();
      }
    choose(choices, byLane);
    element = choices.front();
  }
  return result;
}

} // namespace mla

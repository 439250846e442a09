// Converts stored floats in a lane's registers.
//
// Widening has four routes, best first: an instruction from the target's table,
// moving the bits of two elements into a pair of bf16, recoding a word as the
// fp8 that the chip does convert, and going through f32 one by one.

#include "Lanes.h"

#include "../../Encode.h"

using namespace mlir;

namespace mla {

static Value convertPair(LaneBuilder &b, const Conversion &conversion,
                         const Element &element, Value scale = nullptr) {
  Type type = conversion.to == NumberFormat::F32   ? b.getF32Type()
              : conversion.to == NumberFormat::F16 ? Type(b.getF16Type())
                                                   : b.getBF16Type();
  if (conversion.scales && !scale)
    scale = b.real(1);
  return ConvertPairOp::create(b, VectorType::get(2, type), element.value,
                               scale, conversion.name, element.slot / 2);
}

/// Moves the lowest bit of an element to bit `place`. Other slots' bits remain.
static Value align(LaneBuilder &b, const Element &element, unsigned bits,
                   int place) {
  return b.shiftLeft(element.value, place - int(element.slot * bits));
}

/// The elements in slot `pair` of each half of `word`, as two bf16 that are too
/// small by widenShift.
static Value shiftPair(LaneBuilder &b, Value word, unsigned pair,
                       unsigned bits) {
  if (bits == 8 && b.target.narrowestShift == 16) {
    auto halves = VectorType::get(2, b.getI16Type());
    Value high = b.reinterpret(b.shiftLeft(word, pair ? 0 : 8), halves);
    Value lowered = arith::ShRSIOp::create(
        b, high, b.reinterpret(b.word(0x00040004), halves));
    return b.mask(b.reinterpret(lowered, b.getI32Type()), 0x87f087f0);
  }
  if (bits == 8) {
    // Each byte is extended by its sign, so that after the shift bit 15 has it.
    Value bytes = PermuteOp::create(b, word, word, pair ? 0xb391 : 0xa280);
    return b.mask(b.shiftLeft(bytes, 4), 0x87f087f0);
  }
  // The signs of a byte come from one copy of it, and the magnitudes from
  // another.
  Value signs = b.shiftLeft(word, pair < 2 ? 8 : 0),
        magnitudes = b.shiftLeft(word, pair < 2 ? 2 : -6);
  Value both = SelectBitsOp::create(b, signs, magnitudes, 0x88008800);
  return b.mask(b.shiftLeft(both, pair % 2 ? 0 : 4), 0x81c081c0);
}

/// With its bits in an f32's fields, an fp8 is only too small by the difference
/// of the biases, and that holds for subnormals too.
static Value decodeFp8(LaneBuilder &b, const Element &element,
                       NumberFormat format) {
  Value sign = b.mask(align(b, element, 8, 24), 1u << 31);
  Value magnitude = b.mask(align(b, element, 8, 20), 0x7f << 20);
  Value small = arith::OrIOp::create(b, sign, magnitude);
  Value value =
      arith::MulFOp::create(b, b.reinterpret(small, b.getF32Type()),
                            b.real(std::ldexp(1.0f, widenShift(format))));
  Value isNan = format == NumberFormat::E4M3
                    ? arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                            magnitude, b.word(0x7f << 20))
                    : arith::CmpIOp::create(b, arith::CmpIPredicate::eq, small,
                                            b.word(1u << 31));
  return arith::SelectOp::create(b, isNan, b.real(NAN), value);
}

/// An fp4 or an e4m3fn, among its word's others, as e4m3fnuz: the same value
/// for the first, and half of it for the second. That format has its NaN where
/// these have -0.
static Element recodeAsFnuz(LaneBuilder &b, const Element &element,
                            NumberFormat format) {
  constexpr uint32_t ones = 0x01010101, signs = ones << 7, magnitudes = ~signs;
  Value word = element.value;
  if (format == NumberFormat::E2M1) {
    // Every entry but 0 has its sign bit set, for the element's own to clear.
    int place = 4 * int(element.slot % 2);
    Value codes = LookUpOp::create(
        b, b.mask(b.shiftLeft(word, -place), 7 * ones), 0xd4d0ccc8c4c0b800);
    return {b.both(codes, b.with<arith::OrIOp>(b.shiftLeft(word, 4 - place),
                                               magnitudes)),
            element.slot / 2};
  }
  // Adding to a magnitude carries into the sign's place, and no further.
  Value sizes = b.mask(word, magnitudes);
  Value isNonZero = b.with<arith::AddIOp>(sizes, magnitudes),
        next = b.with<arith::AddIOp>(sizes, ones);
  Value isNan = b.mask(next, signs);
  // One more makes a NaN's magnitude wrap round to exactly the sign bit.
  Value wrapped = arith::AddIOp::create(b, sizes, b.shiftLeft(isNan, -7));
  return {
      arith::OrIOp::create(b, b.mask(b.both(word, isNonZero), signs), wrapped),
      element.slot};
}

static Value extend(LaneBuilder &b, Element element, Type type) {
  NumberFormat format = formatOf(type);
  Type f32 = b.getF32Type();
  if (format == NumberFormat::F32)
    return element.value;
  if (element.value.getType().isF32())
    element = {b.pack(element, type).front()};
  auto pick = [&](Value pair) -> Value {
    return LLVM::ExtractElementOp::create(b, pair, b.word(element.slot % 2));
  };

  if (format == NumberFormat::BF16)
    return b.reinterpret(element.slot ? b.mask(element.value, 0xffff0000)
                                      : b.shiftLeft(element.value, 16),
                         f32);
  if (format == NumberFormat::F16)
    return arith::ExtFOp::create(
        b, f32, pick(b.reinterpret(element.value, VectorType::get(2, type))));
  if (format == NumberFormat::E8M0) {
    // Byte 0 is 2^-127, a subnormal, and byte 255 is NaN: both set the top
    // mantissa bit.
    Value exponent = b.mask(align(b, element, 8, 23), 0x7f800000);
    Value isNan = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, exponent,
                                        b.word(0x7f800000));
    Value power =
        b.reinterpret(b.with<arith::MaxUIOp>(exponent, 0x00400000), f32);
    return arith::SelectOp::create(b, isNan, b.real(NAN), power);
  }
  if (const Conversion *conversion =
          b.target.findConversion(format, NumberFormat::F32))
    return pick(convertPair(b, *conversion, element));
  if (const Conversion *conversion =
          b.target.findConversion(format, NumberFormat::F16))
    return arith::ExtFOp::create(b, f32,
                                 pick(convertPair(b, *conversion, element)));
  // An e5m2 is the high byte of an f16.
  if (format == NumberFormat::E5M2)
    return extend(b, {b.mask(align(b, element, 8, 8), 0xff00)}, b.getF16Type());
  return decodeFp8(b, element, format);
}

void multiplyEach(LaneBuilder &b, MutableArrayRef<Element> elements,
                  function_ref<Value(size_t)> factorOf) {
  if (!b.target.pairs(NumberFormat::F32) || elements.size() == 1) {
    for (auto [i, element] : llvm::enumerate(elements))
      element.value = arith::MulFOp::create(b, element.value, factorOf(i));
    return;
  }
  for (size_t i = 0; i < elements.size(); i += 2) {
    Value values = b.vectorOf(valuesOf(elements.slice(i, 2))),
          factors = b.vectorOf({factorOf(i), factorOf(i + 1)});
    llvm::copy(
        elementsOf(b.scalarsOf(arith::MulFOp::create(b, values, factors))),
        &elements[i]);
  }
}

SmallVector<Element> extendToF32(LaneBuilder &b, ArrayRef<Element> elements,
                                 Type type) {
  if (formatOf(type) != NumberFormat::E2M1 ||
      b.target.findConversion(NumberFormat::E2M1, NumberFormat::F32))
    return llvm::map_to_vector(elements, [&](Element element) {
      return Element{extend(b, element, type)};
    });
  SmallVector<Element> results =
      llvm::map_to_vector(elements, [&](Element element) {
        return Element{extend(b,
                              {shiftPair(b, element.value, element.slot % 4, 4),
                               element.slot / 4},
                              b.getBF16Type())};
      });
  multiplyEach(b, results, [&](size_t) {
    return b.real(std::ldexp(1.0f, widenShift(NumberFormat::E2M1)));
  });
  return results;
}

SmallVector<Element> truncateTo(LaneBuilder &b, ArrayRef<Element> elements,
                                Type type) {
  // Packing rounds to the types that an lhs is brought to.
  if (formatOf(type) != NumberFormat::E4M3Fnuz && storageBits(type) >= 8 &&
      llvm::any_of(b.target.matrixInstructions,
                   [&](const MatrixInstruction &instruction) {
                     return instruction.operands == formatOf(type);
                   }))
    return llvm::to_vector(elements);
  FormulaBuilder formula(b);
  SmallVector<Element> codes =
      llvm::map_to_vector(elements, [&](Element element) {
        return Element{
            encodeExactly(formula, element.value, cast<FloatType>(type))};
      });
  for (size_t i = 0; storageBits(type) < 8 && i < codes.size(); i += 2) {
    Value byte = arith::OrIOp::create(b, codes[i].value,
                                      b.shiftLeft(codes[i + 1].value, 4));
    codes[i] = {byte, 0};
    codes[i + 1] = {byte, 1};
  }
  return codes;
}

/// The index in `op`'s scales for each register of its values.
static SmallVector<uint32_t> findScales(WidenOp op) {
  if (!op.getScales())
    return {};
  Type scales = op.getScales().getType();
  SmallVector<int32_t> order = scaleColumns(scales, op.getOrder());
  Layout layout = layoutOf(op.getType());
  uint32_t length = blockLength(op, op.getValues()), blocks = order.size(),
           columns = shapeOf(scales).columns();
  return llvm::map_to_vector(
      llvm::seq(layout.numRegisters()), [&](unsigned reg) -> uint32_t {
        uint32_t block = layout.indexOf(reg) / length;
        return block / blocks * columns + order[block % blocks];
      });
}

static Value multiplyPairs(LaneBuilder &b, Value word, Value factors) {
  auto pair = VectorType::get(2, b.getBF16Type());
  return b.reinterpret(arith::MulFOp::create(b, b.reinterpret(word, pair),
                                             b.reinterpret(factors, pair)),
                       b.getI32Type());
}

/// As an i16, only -0 grows when 1 is taken from it. It wraps round to a NaN.
static Value negativeZerosToNan(LaneBuilder &b, Value word) {
  auto halves = VectorType::get(2, b.getI16Type());
  Value pair = b.reinterpret(word, halves);
  Value less =
      arith::AddIOp::create(b, pair, b.reinterpret(b.word(~0u), halves));
  return b.reinterpret(arith::MaxSIOp::create(b, pair, less), b.getI32Type());
}

namespace {
class Widener {
public:
  Widener(LaneBuilder &b, WidenOp op, const LaneTile &values,
          const LaneTile *scales)
      : b(b), op(op), values(values), scales(scales),
        scaleIndices(findScales(op)), result(op.getType()) {}

  LaneTile byInstruction(const Conversion &conversion);
  LaneTile byShifting(bool smallScales);
  LaneTile throughFnuz(const Conversion &conversion);
  LaneTile throughF32();

private:
  uint32_t scaleIndex(unsigned reg) const { return scaleIndices[reg]; }
  LaneTile scalesAsF32();
  bool isExact() const;
  LaneTile narrowed();
  void keepHighHalves();
  LaneTile scaledInPairs(unsigned shift = 0);
  Value shifted(unsigned reg);
  Value exponents(unsigned reg);
  Value powers(unsigned reg);

  LaneBuilder &b;
  WidenOp op;
  const LaneTile &values;
  const LaneTile *scales;
  SmallVector<uint32_t> scaleIndices;
  LaneTile result;
};
} // namespace

LaneTile Widener::byInstruction(const Conversion &conversion) {
  DenseMap<std::tuple<Value, unsigned, uint32_t>, Value> pairs;
  for (auto [reg, element] : llvm::enumerate(values.elements)) {
    Value &pair =
        pairs[{element.value, element.slot / 2, scales ? scaleIndex(reg) : 0}];
    if (!pair) {
      // The instruction looks at the scale's exponent field alone.
      Value scale =
          scales ? b.reinterpret(align(b, scales->at(scaleIndex(reg)), 8, 23),
                                 b.getF32Type())
                 : nullptr;
      pair = b.reinterpret(convertPair(b, conversion, element, scale),
                           b.getI32Type());
    }
    result.elements[reg] = {pair, element.slot % 2};
  }
  return result;
}

/// Registers `reg` and the next, as a pair that is too small by widenShift.
Value Widener::shifted(unsigned reg) {
  unsigned bits = storageBits(values.type), half = 16 / bits, inByte = 8 / bits;
  Element low = values.elements[reg], high = values.elements[reg + 1];
  if (low.value == high.value && low.slot + half == high.slot)
    return shiftPair(b, low.value, low.slot, bits);
  // The bytes go to the top of each half, where they need the fewest shifts.
  Value word = PermuteOp::create(b, low.value, high.value,
                                 low.slot / inByte * 0x11 |
                                     (4 + high.slot / inByte) * 0x1100);
  Value first = shiftPair(b, word, inByte + low.slot % inByte, bits);
  if (low.slot % inByte == high.slot % inByte)
    return first;
  return PermuteOp::create(
      b, first, shiftPair(b, word, inByte + high.slot % inByte, bits), 0x7610);
}

/// The exponent fields of the scales of register `reg` and the next, each in
/// the low bits of a half.
Value Widener::exponents(unsigned reg) {
  Element low = scales->at(scaleIndex(reg)),
          high = scales->at(scaleIndex(reg + 1));
  if (scaleIndex(reg) == scaleIndex(reg + 1))
    return b.with<arith::MulIOp>(b.mask(align(b, low, 8, 0), 0xff), 0x10001);
  return b.mask(PermuteOp::create(b, low.value, high.value,
                                  low.slot | (4 + high.slot) << 8),
                0x00ff00ff);
}

LaneTile Widener::byShifting(bool smallScales) {
  unsigned missing = widenShift(formatOf(values.type)) - op.getShift();
  bool keepsNan =
      formatOf(values.type) == NumberFormat::E4M3Fnuz && !op.getIgnoreNan();
  unsigned inScales = shiftInScales(op, b.target);
  for (unsigned reg = 0; reg < values.elements.size(); reg += 2) {
    Value word = shifted(reg);
    if (keepsNan)
      word = negativeZerosToNan(b, word);
    auto multiplyBy = [&](Value factors) {
      word = multiplyPairs(b, word, factors);
    };
    if (smallScales)
      multiplyBy(b.with<arith::AddIOp>(b.shiftLeft(exponents(reg), 7),
                                       missing * 0x00800080));
    else if (missing > inScales)
      multiplyBy(b.word((127 + missing) * 0x00800080));
    result.elements[reg] = {word, 0};
    result.elements[reg + 1] = {word, 1};
  }
  return scales && !smallScales ? scaledInPairs(inScales) : result;
}

LaneTile Widener::scalesAsF32() {
  LaneTile factors = *scales;
  factors.elements = extendToF32(b, scales->elements, scales->elementType());
  return factors;
}

/// The e8m0 scales of register `reg` and the next, as two bf16. Byte 0 is a
/// subnormal. NaN becomes infinity, which is as fatal.
Value Widener::powers(unsigned reg) {
  auto halves = VectorType::get(2, b.getI16Type());
  return arith::MaxUIOp::create(
      b, b.reinterpret(b.shiftLeft(exponents(reg), 7), halves),
      b.reinterpret(b.word(0x00400040), halves));
}

/// The result, which is bf16 so far without its scales and 2^`shift`.
LaneTile Widener::scaledInPairs(unsigned shift) {
  LaneTile factors = scalesAsF32();
  if (shift)
    multiplyEach(b, factors.elements,
                 [&](size_t) { return b.real(std::ldexp(1.0f, shift)); });
  auto factorOf = [&](unsigned reg) {
    if (scales->elementType().isBF16())
      return scales->at(scaleIndex(reg));
    return Element{
        b.reinterpret(factors.at(scaleIndex(reg)).value, b.getI32Type()), 1};
  };
  Type type = b.getBF16Type();
  for (unsigned reg = 0; reg < result.elements.size(); reg += 2) {
    Value word = multiplyPairs(
        b, b.pack(ArrayRef(result.elements).slice(reg, 2), type).front(),
        formatOf(scales->type) == NumberFormat::E8M0 &&
                (widensByShifting(op, b.target) ||
                 llvm::any_of(op->getUsers(),
                              [](Operation *user) {
                                auto dot = dyn_cast<GroupDotOp>(user);
                                return dot && !dot.getTransposed();
                              }))
            ? powers(reg)
            : b.pack({factorOf(reg), factorOf(reg + 1)}, type).front());
    result.elements[reg] = {word, 0};
    result.elements[reg + 1] = {word, 1};
  }
  return result;
}

/// Left to itself, the back end names whatever register comes next as the
/// unused half of a pair, and then waits for any load into that one.
static Value inTwoRegisters(LaneBuilder &b, Value factor) {
  Value pair = b.vectorOf({factor, factor});
  return b.assembly(pair.getType(), "", "=v,0", pair, /*hasSideEffects=*/false);
}

LaneTile Widener::throughFnuz(const Conversion &conversion) {
  NumberFormat format = formatOf(values.type);
  std::optional<LaneTile> factors;
  if (scales) {
    factors = scalesAsF32();
    for (Element &factor : factors->elements)
      factor.value = inTwoRegisters(b, factor.value);
  }
  for (auto [reg, element] : llvm::enumerate(values.elements)) {
    Element code = recodeAsFnuz(b, element, format);
    Value pair = convertPair(b, conversion, code);
    if (format == NumberFormat::E4M3)
      pair = arith::AddFOp::create(b, pair, pair);
    if (factors)
      pair = arith::MulFOp::create(b, pair, factors->at(scaleIndex(reg)).value);
    result.elements[reg] = {
        LLVM::ExtractElementOp::create(b, pair, b.word(code.slot % 2))};
  }
  return narrowed();
}

LaneTile Widener::throughF32() {
  result.elements = extendToF32(b, values.elements, values.elementType());
  if (scales && scalesInPairs(op) && b.target.pairs(NumberFormat::BF16)) {
    keepHighHalves();
    return scaledInPairs();
  }
  if (scales) {
    LaneTile factors = scalesAsF32();
    multiplyEach(b, result.elements,
                 [&](size_t reg) { return factors.at(scaleIndex(reg)).value; });
  }
  return narrowed();
}

/// Whether the result is bf16, and needs no rounding.
bool Widener::isExact() const {
  return result.elementType().isBF16() && storageBits(values.type) <= 8 &&
         (!scales ||
          multipliesExactly(formatOf(values.type), formatOf(scales->type)));
}

/// The result, whose elements are still f32.
LaneTile Widener::narrowed() {
  if (isExact())
    keepHighHalves();
  return result;
}

/// Where nothing needs rounding, a bf16 is the high half of the f32.
void Widener::keepHighHalves() {
  for (Element &element : result.elements)
    element = {b.reinterpret(element.value, b.getI32Type()), 1};
}

Value hasLargeScales(LaneBuilder &b, WidenOp op, const LaneTile &scales) {
  SetVector<uint32_t> used(llvm::from_range, findScales(op));
  // A branch pays once it saves several multiplications for each scale.
  if (!widensByShifting(op, b.target) ||
      llvm::any_of(op->getUsers(), llvm::IsaPred<SharedStoreOp, GroupDotOp>) ||
      formatOf(scales.type) != NumberFormat::E8M0 ||
      layoutOf(op.getType()).numRegisters() < 16 * used.size())
    return nullptr;
  Value largest = b.word(0);
  for (uint32_t index : used)
    largest = b.createOrFold<arith::MaxUIOp>(
        b.mask(align(b, scales.at(index), 8, 0), 0xff), largest);
  unsigned limit =
      254 - widenShift(formatOf(op.getValues().getType())) + op.getShift();
  return VoteOp::create(b, arith::CmpIOp::create(b, arith::CmpIPredicate::ugt,
                                                 largest, b.word(limit)));
}

LaneTile widen(LaneBuilder &b, WidenOp op, const LaneTile &values,
               const LaneTile *scales, bool smallScales) {
  Widener widener(b, op, values, scales);
  if (widensByShifting(op, b.target))
    return widener.byShifting(smallScales);
  if (const Conversion *conversion = findConversion(op, b.target))
    return widener.byInstruction(*conversion);
  NumberFormat from = formatOf(values.type);
  const Conversion *fnuz =
      b.target.findConversion(NumberFormat::E4M3Fnuz, NumberFormat::F32);
  if (fnuz && (from == NumberFormat::E2M1 || from == NumberFormat::E4M3))
    return widener.throughFnuz(*fnuz);
  return widener.throughF32();
}

} // namespace mla

//===- FloatOps.cpp - Floating-point arithmetic, comparisons and casts ----===//
//
// The 16-bit types are computed in a wider one and rounded back.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "llvm/ADT/APSInt.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;
using namespace mla::sim;

Format mla::sim::formatOf(Type *type) {
  type = type->getScalarType();
  if (type->isHalfTy())
    return Format::F16;
  return type->isBFloatTy() ? Format::BF16 : Format::F32;
}

Rows mla::sim::widen(Decoder &d, RowRange rows, Format format) {
  if (format == Format::F32)
    return Rows(rows);
  if (format == Format::BF16)
    return d.map([](uint32_t code) { return code << 16; }, rows);
  // Idle lanes hold anything, so the mask matters.
  return d.map([values = valuesOf(format), mask = (1u << bitsOf(format)) - 1](
                   uint32_t code) { return values[code & mask]; },
               rows);
}

Rows mla::sim::narrow(Decoder &d, RowRange rows, Format format) {
  if (format == Format::F32)
    return Rows(rows);
  if (format == Format::BF16)
    return d.map([](float value) { return encodeBF16(value); }, rows);
  return d.map([format](float value) { return encode(format, value); }, rows);
}

static bool isDouble(Type *type) { return type->getScalarType()->isDoubleTy(); }

static Rows toDoubles(Decoder &d, Value *value) {
  if (isDouble(value->getType()))
    return d.rows(value);
  return d.map([](float x) { return double(x); },
               widen(d, d.rows(value), formatOf(value->getType())));
}

/// Rounding to odd first keeps a second rounding from going wrong.
static float roundToOdd(double value) {
  auto rounded = float(value);
  if (rounded == value || std::isnan(value))
    return rounded;
  return asFloat((asBits(rounded) - (std::fabs(rounded) > std::fabs(value))) |
                 1);
}

static Rows fromDoubles(Decoder &d, RowRange rows, Type *type) {
  if (isDouble(type))
    return Rows(rows);
  if (formatOf(type) == Format::F32)
    return d.map([](double x) { return float(x); }, rows);
  return narrow(d, d.map([](double x) { return roundToOdd(x); }, rows),
                formatOf(type));
}

/// Applies `function` to the first two operands, as floats or doubles.
template <typename Function>
static Rows applyToPair(Decoder &d, Function function) {
  Type *type = d.current->getOperand(0)->getType();
  if (isDouble(type))
    return d.map([function](double a, double b) { return function(a, b); },
                 d.operand(0), d.operand(1));
  Rows a = widen(d, d.operand(0), formatOf(type));
  Rows b = widen(d, d.operand(1), formatOf(type));
  return narrow(
      d, d.map([function](float x, float y) { return function(x, y); }, a, b),
      formatOf(d.current->getType()));
}

Rows mla::sim::applyToFloats(Decoder &d, double (*function)(double),
                             bool flushDenormals) {
  Type *type = d.current->getType();
  if (formatOf(type) != Format::F32 || isDouble(type))
    return fromDoubles(d,
                       d.map([function](double x) { return function(x); },
                             toDoubles(d, d.current->getOperand(0))),
                       type);
  return d.map(
      [=](float x) {
        return flushDenormals ? flushDenormal(float(function(flushDenormal(x))))
                              : float(function(x));
      },
      d.operand(0));
}

Rows mla::sim::fusedMultiplyAdd(Decoder &d, Type *type) {
  if (type->getScalarType()->isFloatTy())
    return d.map([](float a, float b, float c) { return std::fma(a, b, c); },
                 d.operand(0), d.operand(1), d.operand(2));
  auto operand = [&](unsigned i) {
    return toDoubles(d, d.current->getOperand(i));
  };
  return fromDoubles(
      d,
      d.map([](double a, double b, double c) { return std::fma(a, b, c); },
            operand(0), operand(1), operand(2)),
      type);
}

static Rows decodeMinMax(Decoder &d, bool isMax, bool propagatesNaN) {
  return applyToPair(d, [=](auto a, auto b) {
    bool aIsLess = a < b || (a == b && std::signbit(a));
    auto ordered = aIsLess == isMax ? b : a;
    auto unordered = std::isnan(a) == propagatesNaN ? a : b;
    return std::isunordered(a, b) ? unordered : ordered;
  });
}

static Rows decodeCompare(Decoder &d, CmpInst::Predicate predicate) {
  // A predicate's bits say: true if equal, greater, less, unordered.
  return applyToPair(d, [bits = uint32_t(predicate)](auto a, auto b) {
    return (bits & ((a == b ? 1 : 0) | (a > b ? 2 : 0) | (a < b ? 4 : 0) |
                    (std::isunordered(a, b) ? 8 : 0))) != 0;
  });
}

/// Gives each element the sign `function(own sign, other's sign)`.
template <typename Function>
static Rows changeSign(Decoder &d, unsigned other, Function function) {
  unsigned bits = d.elementBits(d.current->getType()), size = rowsFor(bits);
  Rows result = d.operand(0), signs = d.operand(other);
  for (size_t top = size - 1; top < result.size(); top += size)
    result[top] = d.map(
        [function, sign = 1u << (bits - 1) % 32](uint32_t a, uint32_t b) {
          return (a & ~sign) | (function(a, b) & sign);
        },
        result[top], signs[top])[0];
  return result;
}

static Rows convert(Decoder &d, Value *source, Type *type) {
  if (isDouble(source->getType()) || isDouble(type))
    return fromDoubles(d, toDoubles(d, source), type);
  return narrow(d, widen(d, d.rows(source), formatOf(source->getType())),
                formatOf(type));
}

static Rows fromInteger(Decoder &d, Value *source, bool isSigned) {
  unsigned bits = d.elementBits(source->getType());
  Type *type = d.current->getType();
  if (bits > 128)
    return d.reject("the integer has more than 128 bits");
  if (bits <= 32)
    return fromDoubles(d,
                       d.map(
                           [isSigned](uint32_t x) {
                             return isSigned ? double(int32_t(x)) : double(x);
                           },
                           resize(d, d.rows(source), bits, 32, isSigned)),
                       type);
  // The double holds a value that is already exact in the result's type.
  const fltSemantics *semantics = &type->getScalarType()->getFltSemantics();
  return fromDoubles(d,
                     d.map(
                         [=](unsigned __int128 x) {
                           APFloat number(*semantics);
                           number.convertFromAPInt(
                               APInt(128, {uint64_t(x), uint64_t(x >> 64)}),
                               isSigned, RoundingMode::NearestTiesToEven);
                           return number.convertToDouble();
                         },
                         resize(d, d.rows(source), bits, 128, isSigned)),
                     type);
}

/// Saturates, as both GPUs do.
static Rows toInteger(Decoder &d, Value *source, bool isSigned) {
  unsigned bits = d.elementBits(d.current->getType());
  if (bits > 128)
    return d.reject("the integer has more than 128 bits");
  return resize(d,
                d.map(
                    [=](double x) {
                      APSInt result(bits, !isSigned);
                      bool exact = false;
                      APFloat(x).convertToInteger(
                          result, RoundingMode::TowardZero, &exact);
                      unsigned __int128 value = 0;
                      std::memcpy(&value, result.getRawData(),
                                  result.getNumWords() * sizeof(uint64_t));
                      return value;
                    },
                    toDoubles(d, source)),
                128, bits, false);
}

static Rows decodeClassTest(Decoder &d, Value *source) {
  unsigned bits = d.elementBits(source->getType());
  return d.map(
      [bits, classes = FPClassTest(d.immediate(1)),
       semantics =
           &source->getType()->getScalarType()->getFltSemantics()](uint64_t x) {
        return (APFloat(*semantics, APInt(bits, x, false, true)).classify() &
                classes) != fcNone;
      },
      resize(d, d.rows(source), bits, 64, false));
}

static Rows decodeLdexp(Decoder &d, CallInst &call) {
  unsigned bits = d.elementBits(call.getOperand(1)->getType());
  return fromDoubles(
      d,
      d.map([](double x, int32_t exponent) { return std::ldexp(x, exponent); },
            toDoubles(d, call.getOperand(0)),
            resize(d, d.operand(1), bits, 32, true)),
      call.getType());
}

using HostFunction = double (*)(double);

static HostFunction hostFunctionOf(Intrinsic::ID id) {
  static const DenseMap<Intrinsic::ID, HostFunction> functions = {
      {Intrinsic::ceil, ::ceil},      {Intrinsic::cos, ::cos},
      {Intrinsic::exp, ::exp},        {Intrinsic::exp2, ::exp2},
      {Intrinsic::floor, ::floor},    {Intrinsic::log, ::log},
      {Intrinsic::log2, ::log2},      {Intrinsic::log10, ::log10},
      {Intrinsic::nearbyint, ::rint}, {Intrinsic::rint, ::rint},
      {Intrinsic::round, ::round},    {Intrinsic::roundeven, ::rint},
      {Intrinsic::sin, ::sin},        {Intrinsic::sqrt, ::sqrt},
      {Intrinsic::tanh, ::tanh},      {Intrinsic::trunc, ::trunc}};
  return functions.lookup(id);
}

static Decoded decodeIntrinsic(Decoder &d, CallInst &call) {
  Intrinsic::ID id = call.getIntrinsicID();
  if (HostFunction function = hostFunctionOf(id))
    return applyToFloats(d, function);
  switch (id) {
  case Intrinsic::fma:
  case Intrinsic::fmuladd:
    return fusedMultiplyAdd(d, call.getType());
  case Intrinsic::maxnum:
  case Intrinsic::maximumnum:
  case Intrinsic::maximum:
    return decodeMinMax(d, true, id == Intrinsic::maximum);
  case Intrinsic::minnum:
  case Intrinsic::minimumnum:
  case Intrinsic::minimum:
    return decodeMinMax(d, false, id == Intrinsic::minimum);
  case Intrinsic::fabs:
    return changeSign(d, 0, [](uint32_t, uint32_t) { return 0u; });
  case Intrinsic::copysign:
    return changeSign(d, 1, [](uint32_t, uint32_t sign) { return sign; });
  case Intrinsic::ldexp:
    return decodeLdexp(d, call);
  case Intrinsic::is_fpclass:
    return decodeClassTest(d, call.getOperand(0));
  case Intrinsic::fptosi_sat:
  case Intrinsic::fptoui_sat:
    return toInteger(d, call.getOperand(0), id == Intrinsic::fptosi_sat);
  default:
    return std::nullopt;
  }
}

Decoded mla::sim::decodeFloatOp(Decoder &d, Instruction &instruction) {
  switch (instruction.getOpcode()) {
  case Instruction::FAdd:
    return applyToPair(d, std::plus());
  case Instruction::FSub:
    return applyToPair(d, std::minus());
  case Instruction::FMul:
    return applyToPair(d, std::multiplies());
  case Instruction::FDiv:
    return applyToPair(d, std::divides());
  case Instruction::FRem:
    return applyToPair(d, [](auto a, auto b) { return std::fmod(a, b); });
  case Instruction::FNeg:
    return changeSign(d, 0, [](uint32_t sign, uint32_t) { return ~sign; });
  case Instruction::FCmp:
    return decodeCompare(d, cast<FCmpInst>(instruction).getPredicate());
  case Instruction::FPExt:
  case Instruction::FPTrunc:
    return convert(d, instruction.getOperand(0), instruction.getType());
  case Instruction::SIToFP:
  case Instruction::UIToFP:
    return fromInteger(d, instruction.getOperand(0),
                       isa<SIToFPInst>(instruction));
  case Instruction::FPToSI:
  case Instruction::FPToUI:
    return toInteger(d, instruction.getOperand(0),
                     isa<FPToSIInst>(instruction));
  case Instruction::Call:
    return decodeIntrinsic(d, cast<CallInst>(instruction));
  default:
    return std::nullopt;
  }
}

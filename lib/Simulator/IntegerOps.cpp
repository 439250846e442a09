//===- IntegerOps.cpp - Integer arithmetic, comparisons and casts ---------===//
//
// Integers are kept zero-extended. What inner loops use runs on 32-bit and
// 64-bit host integers; wider types and rare operations go through APInt.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "llvm/ADT/APSInt.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/PatternMatch.h"

using namespace llvm;
using namespace mla::sim;

namespace {
/// An integer type that is held in the low bits of T.
template <typename T>
struct Width {
  unsigned bits;

  unsigned spare() const { return sizeof(T) * 8 - bits; }
  auto extend(T value) const {
    return std::make_signed_t<T>(value << spare()) >> spare();
  }
  T wrap(T value) const { return value & ~T(0) >> spare(); }
};

using Operands = ArrayRef<APInt>;
} // namespace

template <typename T, typename Function, typename... Ranges>
static Rows mapAs(Decoder &d, unsigned bits, Function function,
                  const Ranges &...arguments) {
  return d.map(
      [function,
       width = Width<T>{bits}](std::conditional_t<true, T, Ranges>... values) {
        auto result = function(width, values...);
        if constexpr (std::is_same_v<decltype(result), bool>)
          return result;
        else
          return width.wrap(result);
      },
      arguments...);
}

/// Applies `function(width, values...)` to integers of at most 64 bits.
template <typename Function, typename... Ranges>
static Rows mapIntegers(Decoder &d, unsigned bits, Function function,
                        const Ranges &...arguments) {
  return bits <= 32 ? mapAs<uint32_t>(d, bits, function, arguments...)
                    : mapAs<uint64_t>(d, bits, function, arguments...);
}

/// Applies `function` to integers of any width, slowly.
static Rows mapWide(Decoder &d, ArrayRef<Rows> arguments, unsigned bits,
                    unsigned resultBits,
                    std::function<APInt(Operands)> function) {
  unsigned size = rowsFor(bits);
  auto run = [=, function = std::move(function)](Wave &wave) {
    for (unsigned lane : LanesOf{wave.active}) {
      SmallVector<APInt, 3> operands(wave.numIns() / size, APInt(32 * size, 0));
      for (unsigned i = 0; i < wave.numIns(); ++i)
        operands[i / size].insertBits(wave.in(i)[lane], 32 * (i % size), 32);
      for (APInt &operand : operands)
        operand = operand.trunc(bits);
      APInt result = function(operands).zext(32 * wave.numOuts());
      for (unsigned i = 0; i < wave.numOuts(); ++i)
        wave.out(i)[lane] = result.extractBitsAsZExtValue(32, 32 * i);
    }
  };
  Rows result;
  for (size_t first = 0; first < arguments[0].size(); first += size) {
    Rows ins;
    for (RowRange argument : arguments)
      append_range(ins, argument.slice(first, size));
    result.append(d.compute(rowsFor(resultBits), ins, run));
  }
  return result;
}

/// Applies `function` to the current instruction's first `count` operands.
static Rows mapOperands(Decoder &d, unsigned count,
                        std::function<APInt(Operands)> function) {
  SmallVector<Rows, 3> arguments;
  for (unsigned i = 0; i < count; ++i)
    arguments.push_back(d.operand(i));
  return mapWide(d, arguments,
                 d.elementBits(d.current->getOperand(0)->getType()),
                 d.elementBits(d.current->getType()), std::move(function));
}

Rows mla::sim::resize(Decoder &d, RowRange rows, unsigned fromBits,
                      unsigned toBits, bool isSigned) {
  bool extendsSign = isSigned && toBits > fromBits;
  if (extendsSign && toBits > 64)
    return mapWide(d, Rows(rows), fromBits, toBits,
                   [toBits](Operands x) { return x[0].sext(toBits); });
  Rows result;
  for (unsigned size = rowsFor(fromBits); !rows.empty();
       rows = rows.drop_front(size))
    result.append(d.repack(rows.take_front(size), fromBits, toBits, 1));
  if (!extendsSign)
    return result;
  if (fromBits == 32 && toBits == 64) {
    for (size_t i = 0; i < result.size(); i += 2)
      result[i + 1] = d.map([](int32_t x) { return x >> 31; }, result[i])[0];
    return result;
  }
  return mapIntegers(
      d, toBits,
      [fromBits](auto w, auto a) { return decltype(w){fromBits}.extend(a); },
      result);
}

/// An oversized shift and a division by zero are given an arbitrary result.
static APInt evaluate(unsigned opcode, const APInt &a, const APInt &b) {
  if (Instruction::isIntDivRem(opcode) && b.isZero())
    return b;
  switch (opcode) {
  case Instruction::Add:
    return a + b;
  case Instruction::Sub:
    return a - b;
  case Instruction::Mul:
    return a * b;
  case Instruction::UDiv:
    return a.udiv(b);
  case Instruction::SDiv:
    return a.sdiv(b);
  case Instruction::URem:
    return a.urem(b);
  case Instruction::SRem:
    return a.srem(b);
  case Instruction::Shl:
    return a.shl(b);
  case Instruction::LShr:
    return a.lshr(b);
  default:
    return a.ashr(b);
  }
}

static void checkDivisor(Decoder &d, unsigned bits) {
  if (auto *known = dyn_cast<ConstantInt>(d.current->getOperand(1));
      known && !known->isZero())
    return;
  d.perform(0, d.operand(1), [size = rowsFor(bits)](Wave &wave) {
    for (unsigned first = 0; first < wave.numIns(); first += size) {
      Mask nonZero = 0;
      for (unsigned i = first; i < first + size; ++i)
        nonZero |= wave.where(i);
      if (nonZero != wave.active)
        wave.fail("integer division by zero");
    }
  });
}

static Rows decodeShift(Decoder &d, BinaryOperator &op, unsigned bits) {
  // The host can only vectorise a shift by the same amount in all lanes.
  const APInt *known = nullptr;
  PatternMatch::match(op.getOperand(1), PatternMatch::m_APInt(known));
  auto apply = [&](auto shift) {
    if (known)
      return mapIntegers(
          d, bits,
          [shift, amount = unsigned(known->getLimitedValue(bits - 1))](
              auto w, auto a) { return shift(w, a, amount); },
          d.operand(0));
    return mapIntegers(
        d, bits,
        [shift](auto w, auto a, auto b) {
          return shift(w, a, b % (8 * sizeof(b)));
        },
        d.operand(0), d.operand(1));
  };
  if (op.getOpcode() == Instruction::Shl)
    return apply([](auto, auto a, auto b) { return a << b; });
  if (op.getOpcode() == Instruction::LShr)
    return apply([](auto, auto a, auto b) { return a >> b; });
  return apply([](auto w, auto a, auto b) { return w.extend(a) >> b; });
}

static Rows decodeBinary(Decoder &d, BinaryOperator &op) {
  unsigned bits = d.elementBits(op.getType()), opcode = op.getOpcode();
  auto bitwise = [&](auto function) {
    return d.result(d.map(function, d.operandWords(0), d.operandWords(1)));
  };
  if (opcode == Instruction::And)
    return bitwise([](uint32_t a, uint32_t b) { return a & b; });
  if (opcode == Instruction::Or)
    return bitwise([](uint32_t a, uint32_t b) { return a | b; });
  if (opcode == Instruction::Xor)
    return bitwise([](uint32_t a, uint32_t b) { return a ^ b; });

  if (op.isIntDivRem())
    checkDivisor(d, bits);
  if (bits > 64 || op.isIntDivRem())
    return mapOperands(
        d, 2, [opcode](Operands x) { return evaluate(opcode, x[0], x[1]); });
  if (op.isShift())
    return decodeShift(d, op, bits);
  auto apply = [&](auto function) {
    return mapIntegers(d, bits, function, d.operand(0), d.operand(1));
  };
  if (opcode == Instruction::Add)
    return apply([](auto, auto a, auto b) { return a + b; });
  if (opcode == Instruction::Sub)
    return apply([](auto, auto a, auto b) { return a - b; });
  return apply([](auto, auto a, auto b) { return a * b; });
}

/// Compares the current instruction's first two operands.
static Rows compare(Decoder &d, CmpInst::Predicate predicate) {
  unsigned bits = d.elementBits(d.current->getOperand(0)->getType());
  if (bits > 64)
    return mapWide(d, {d.operand(0), d.operand(1)}, bits, 1,
                   [predicate](Operands x) {
                     return APInt(1, ICmpInst::compare(x[0], x[1], predicate));
                   });
  auto holds = [&](int a, int b) {
    return ICmpInst::compare(APInt(8, a), APInt(8, b), predicate);
  };
  // Flipping the sign bits turns signed order into unsigned order.
  uint64_t flip = uint64_t(CmpInst::isSigned(predicate)) << (bits - 1);
  return mapIntegers(
      d, bits,
      [flip, less = holds(0, 1), same = holds(0, 0),
       more = holds(1, 0)](auto, auto a, auto b) -> bool {
        a ^= flip;
        b ^= flip;
        return (a < b && less) || (a == b && same) || (a > b && more);
      },
      d.operand(0), d.operand(1));
}

static Rows decodeMinMax(Decoder &d, MinMaxIntrinsic &call) {
  Rows a = d.operand(0), b = d.operand(1), result;
  size_t size = rowsFor(d.elementBits(call.getType()));
  for (auto [i, flag] : enumerate(compare(d, call.getPredicate())))
    result.append(select(d, flag, RowRange(a).slice(i * size, size),
                         RowRange(b).slice(i * size, size)));
  return result;
}

static Rows decodeFunnelShift(Decoder &d, bool left) {
  unsigned bits = d.elementBits(d.current->getType());
  if (bits == 32)
    return d.map(
        [left](uint32_t high, uint32_t low, uint32_t amount) {
          return Lo_32(Make_64(high, low) >>
                       (left ? 32 - amount % 32 : amount % 32));
        },
        d.operand(0), d.operand(1), d.operand(2));
  return mapOperands(d, 3, [=](Operands x) {
    unsigned amount = x[2].urem(bits);
    return x[0].concat(x[1]).extractBits(bits, left ? bits - amount : amount);
  });
}

static Rows decodeWithOverflow(Decoder &d, WithOverflowInst &call) {
  unsigned bits = d.elementBits(call.getLHS()->getType());
  // Twice the width holds every exact result.
  auto exact = [bits, opcode = call.getBinaryOp(),
                isSigned = call.isSigned()](Operands x) {
    return evaluate(opcode, APSInt(x[0], !isSigned).extend(2 * bits),
                    APSInt(x[1], !isSigned).extend(2 * bits));
  };
  Rows arguments[] = {d.operand(0), d.operand(1)};
  Rows values = mapWide(d, arguments, bits, bits,
                        [=](Operands x) { return exact(x).trunc(bits); });
  return chain(values,
               mapWide(d, arguments, bits, 1,
                       [=, isSigned = call.isSigned()](Operands x) {
                         return APInt(1, isSigned ? !exact(x).isSignedIntN(bits)
                                                  : !exact(x).isIntN(bits));
                       }));
}

static Decoded decodeIntrinsic(Decoder &d, IntrinsicInst &call) {
  auto unary = [&](APInt (APInt::*method)() const) {
    return mapOperands(d, 1, [=](Operands x) { return (x[0].*method)(); });
  };
  auto binary = [&](APInt (APInt::*method)(const APInt &) const) {
    return mapOperands(d, 2, [=](Operands x) { return (x[0].*method)(x[1]); });
  };
  auto count = [&](unsigned (APInt::*method)() const) {
    return mapOperands(d, 1, [=](Operands x) {
      return APInt(x[0].getBitWidth(), (x[0].*method)());
    });
  };
  if (auto *minMax = dyn_cast<MinMaxIntrinsic>(&call))
    return decodeMinMax(d, *minMax);
  if (auto *checked = dyn_cast<WithOverflowInst>(&call))
    return decodeWithOverflow(d, *checked);
  if (auto *order = dyn_cast<CmpIntrinsic>(&call))
    return mapOperands(d, 2,
                       [bits = d.elementBits(call.getType()),
                        less = order->getLTPredicate()](Operands x) {
                         return ICmpInst::compare(x[0], x[1], less)
                                    ? APInt::getAllOnes(bits)
                                    : APInt(bits, x[0] != x[1]);
                       });
  switch (call.getIntrinsicID()) {
  case Intrinsic::abs:
    return unary(&APInt::abs);
  case Intrinsic::bswap:
    return unary(&APInt::byteSwap);
  case Intrinsic::bitreverse:
    return unary(&APInt::reverseBits);
  case Intrinsic::ctlz:
    return count(&APInt::countl_zero);
  case Intrinsic::cttz:
    return count(&APInt::countr_zero);
  case Intrinsic::ctpop:
    return count(&APInt::popcount);
  case Intrinsic::uadd_sat:
    return binary(&APInt::uadd_sat);
  case Intrinsic::sadd_sat:
    return binary(&APInt::sadd_sat);
  case Intrinsic::usub_sat:
    return binary(&APInt::usub_sat);
  case Intrinsic::ssub_sat:
    return binary(&APInt::ssub_sat);
  case Intrinsic::ushl_sat:
    return binary(&APInt::ushl_sat);
  case Intrinsic::sshl_sat:
    return binary(&APInt::sshl_sat);
  case Intrinsic::fshl:
  case Intrinsic::fshr:
    return decodeFunnelShift(d, call.getIntrinsicID() == Intrinsic::fshl);
  case Intrinsic::ptrmask:
    if (d.operand(0).size() != d.operand(1).size())
      return std::nullopt;
    return d.map([](uint32_t a, uint32_t b) { return a & b; }, d.operand(0),
                 d.operand(1));
  default:
    return std::nullopt;
  }
}

Decoded mla::sim::decodeIntegerOp(Decoder &d, Instruction &instruction) {
  Type *type = instruction.getType();
  if (auto *op = dyn_cast<BinaryOperator>(&instruction);
      op && type->isIntOrIntVectorTy())
    return decodeBinary(d, *op);
  if (auto *comparison = dyn_cast<ICmpInst>(&instruction))
    return compare(d, comparison->getPredicate());
  if (isa<TruncInst, ZExtInst, SExtInst, PtrToIntInst, PtrToAddrInst,
          IntToPtrInst>(instruction))
    return resize(d, d.operand(0),
                  d.elementBits(instruction.getOperand(0)->getType()),
                  d.elementBits(type), isa<SExtInst>(instruction));
  if (auto *call = dyn_cast<IntrinsicInst>(&instruction))
    return decodeIntrinsic(d, *call);
  return std::nullopt;
}

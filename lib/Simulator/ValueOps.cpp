//===- ValueOps.cpp - Instructions that pick or rearrange values ----------===//

#include "Decoder.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace llvm;
using namespace mla::sim;

Rows mla::sim::select(Decoder &d, Row condition, RowRange ifTrue,
                      RowRange ifFalse) {
  return d.map(
      [](uint32_t flag, uint32_t a, uint32_t b) { return flag ? a : b; },
      condition, ifTrue, ifFalse);
}

Row mla::sim::allEqual(Decoder &d, RowRange left, RowRange right) {
  Row all = d.constant(1);
  for (auto [a, b] : zip_equal(left, right))
    all = d.map([](uint32_t rest, uint32_t x,
                   uint32_t y) { return rest & uint32_t(x == y); },
                all, a, b)[0];
  return all;
}

Rows mla::sim::threadValue(Decoder &d,
                           uint32_t (*value)(const Wave &, unsigned lane)) {
  return d.compute(1, {}, [value](Wave &wave) {
    for (unsigned lane = 0; lane < wave.lanes; ++lane)
      wave.out(0)[lane] = value(wave, lane);
  });
}

Rows mla::sim::threadId(Decoder &d) {
  return threadValue(d, [](const Wave &wave, unsigned lane) {
    return wave.index * wave.lanes + lane;
  });
}

Rows mla::sim::blockId(Decoder &d, unsigned axis) {
  return d.compute(
      1, {}, [axis](Wave &wave) { wave.broadcast(0, wave.block.id[axis]); });
}

Rows mla::sim::yield(Decoder &d) {
  return d.perform(0, {},
                   [](Wave &wave) { wave.status = Wave::Status::Yielding; });
}

namespace {
/// A vector's rows, by element.
struct Elements {
  Rows rows;
  unsigned count, size;

  Elements(Decoder &d, Value *vector)
      : rows(d.rows(vector)), count(d.numElements(vector->getType())),
        size(rows.size() / count) {}
  RowRange operator[](unsigned i) const {
    return RowRange(rows).slice(size_t(i) * size, size);
  }
};
} // namespace

/// Whether an index operand selects element `i`.
static Row selects(Decoder &d, Value *index, unsigned i) {
  unsigned bits = d.elementBits(index->getType());
  if (!isUIntN(bits, i))
    return d.constant(0);
  return allEqual(d, d.rows(index), d.constant(APInt(bits, i)));
}

static Rows extractElement(Decoder &d, Value *vector, Value *index) {
  Elements elements(d, vector);
  if (auto *known = dyn_cast<ConstantInt>(index))
    return Rows(elements[known->getLimitedValue(elements.count - 1)]);
  Rows result(elements[0]);
  for (unsigned i = 1; i < elements.count; ++i)
    result = select(d, selects(d, index, i), elements[i], result);
  return result;
}

static Rows insertElement(Decoder &d, Value *vector, Value *index) {
  Elements elements(d, vector);
  Rows inserted = d.operand(1), result;
  auto *known = dyn_cast<ConstantInt>(index);
  for (unsigned i = 0; i < elements.count; ++i) {
    if (known)
      append_range(result, known->equalsInt(i) ? inserted : elements[i]);
    else
      result.append(select(d, selects(d, index, i), inserted, elements[i]));
  }
  return result;
}

static Rows shuffle(Decoder &d, ShuffleVectorInst &instruction) {
  Elements first(d, instruction.getOperand(0));
  Elements second(d, instruction.getOperand(1));
  Rows poison =
      d.rows(PoisonValue::get(instruction.getType()->getScalarType()));
  Rows result;
  for (int i : instruction.getShuffleMask()) {
    if (i < 0)
      result.append(poison);
    else
      append_range(result, unsigned(i) < first.count ? first[i]
                                                     : second[i - first.count]);
  }
  return result;
}

static Rows decodeSelect(Decoder &d, SelectInst &instruction) {
  Rows condition = d.operand(0);
  if (!instruction.getType()->isVectorTy())
    return select(d, condition[0], d.operand(1), d.operand(2));
  if (condition.size() == 1)
    return d.result(
        select(d, condition[0], d.operandWords(1), d.operandWords(2)));
  Elements ifTrue(d, instruction.getTrueValue());
  Elements ifFalse(d, instruction.getFalseValue());
  Rows result;
  for (auto [i, flag] : enumerate(condition))
    result.append(select(d, flag, ifTrue[i], ifFalse[i]));
  return result;
}

/// The first row of an aggregate's member.
static unsigned offsetOf(Decoder &d, Type *type, ArrayRef<unsigned> path) {
  unsigned offset = 0;
  for (unsigned index : path) {
    for (unsigned i = 0; i < index; ++i)
      offset += d.numRows(ExtractValueInst::getIndexedType(type, i));
    type = ExtractValueInst::getIndexedType(type, index);
  }
  return offset;
}

/// Empty assembly only pins values: each result is the input tied to it.
static Decoded decodeEmptyAssembly(Decoder &d, CallInst &call) {
  InlineAsm::ConstraintInfoVector constraints =
      cast<InlineAsm>(call.getCalledOperand())->ParseConstraints();
  auto isOutput = [](auto &entry) { return entry.Type == InlineAsm::isOutput; };
  unsigned numOutputs = count_if(constraints, isOutput);
  Rows result;
  for (auto &output : make_filter_range(constraints, isOutput)) {
    if (!output.hasMatchingInput() || output.isIndirect)
      return std::nullopt;
    result.append(d.operand(output.MatchingInput - numOutputs));
  }
  if (result.size() != d.numRows(call.getType()))
    return std::nullopt;
  return result;
}

static Rows decodeTrap(Decoder &d) {
  return d.perform(0, {}, [](Wave &wave) { wave.fail("the kernel trapped"); });
}

static Decoded decodeCall(Decoder &d, CallInst &call) {
  if (call.isInlineAsm() && assemblyOf(call).empty())
    return decodeEmptyAssembly(d, call);
  switch (call.getIntrinsicID()) {
  case Intrinsic::assume:
  case Intrinsic::donothing:
  case Intrinsic::experimental_noalias_scope_decl:
  case Intrinsic::lifetime_end:
  case Intrinsic::lifetime_start:
  case Intrinsic::prefetch:
  case Intrinsic::sideeffect:
    return Rows();
  case Intrinsic::arithmetic_fence:
  case Intrinsic::canonicalize:
  case Intrinsic::expect:
    return d.operand(0);
  case Intrinsic::trap:
    return decodeTrap(d);
  default:
    return std::nullopt;
  }
}

Decoded mla::sim::decodeValueOp(Decoder &d, Instruction &instruction) {
  Type *type = instruction.getType();
  switch (instruction.getOpcode()) {
  case Instruction::Freeze:
    return d.operand(0);
  case Instruction::BitCast:
    return d.repack(d.operand(0),
                    d.elementBits(instruction.getOperand(0)->getType()),
                    d.elementBits(type), d.numElements(type));
  case Instruction::Select:
    return decodeSelect(d, cast<SelectInst>(instruction));
  case Instruction::ExtractElement:
    return extractElement(d, instruction.getOperand(0),
                          instruction.getOperand(1));
  case Instruction::InsertElement:
    return insertElement(d, instruction.getOperand(0),
                         instruction.getOperand(2));
  case Instruction::ShuffleVector:
    return shuffle(d, cast<ShuffleVectorInst>(instruction));
  case Instruction::ExtractValue: {
    unsigned offset =
        offsetOf(d, instruction.getOperand(0)->getType(),
                 cast<ExtractValueInst>(instruction).getIndices());
    return Rows(RowRange(d.operand(0)).slice(offset, d.numRows(type)));
  }
  case Instruction::InsertValue: {
    Rows result = d.operand(0);
    unsigned offset =
        offsetOf(d, type, cast<InsertValueInst>(instruction).getIndices());
    copy(d.operand(1), result.begin() + offset);
    return result;
  }
  case Instruction::Unreachable:
    return decodeTrap(d);
  case Instruction::Call:
    return decodeCall(d, cast<CallInst>(instruction));
  default:
    return std::nullopt;
  }
}

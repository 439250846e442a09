//===- Decoder.cpp - Give each LLVM value its rows ------------------------===//

#include "Decoder.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace mla::sim;

Intrinsic::ID mla::sim::intrinsicOf(const Instruction &instruction) {
  const auto *call = dyn_cast<IntrinsicInst>(&instruction);
  return call ? call->getIntrinsicID() : Intrinsic::not_intrinsic;
}

std::string mla::sim::assemblyOf(const CallInst &call) {
  std::string text;
  if (const auto *assembly = dyn_cast<InlineAsm>(call.getCalledOperand()))
    copy_if(assembly->getAsmString(), std::back_inserter(text),
            [](char c) { return !isSpace(c); });
  return text;
}

Rows Decoder::reject(const Twine &message) {
  if (!error)
    error = formatv("kernel '{0}': {1}\n  at: {2}", kernel.name, message.str(),
                    describe(*current));
  return Rows(numRows(current->getType()), constant(0));
}

unsigned Decoder::elementBits(Type *type) const {
  return layout.getTypeSizeInBits(type->getScalarType());
}

unsigned Decoder::numElements(Type *type) {
  auto *vector = dyn_cast<FixedVectorType>(type);
  return vector ? vector->getNumElements() : 1;
}

unsigned Decoder::numRows(Type *type) const {
  if (!type->isSized())
    return 0;
  if (type->isArrayTy())
    return type->getArrayNumElements() * numRows(type->getArrayElementType());
  if (!type->isStructTy())
    return numElements(type) * rowsFor(elementBits(type));
  unsigned count = 0;
  for (Type *member : type->subtypes())
    count += numRows(member);
  return count;
}

Rows Decoder::newRows(unsigned count) {
  kernel.numRows += count;
  return to_vector<8>(seq(kernel.numRows - count, kernel.numRows));
}

Row Decoder::constant(uint32_t value) {
  auto [entry, isNew] = constants.try_emplace(value, kernel.numRows);
  if (isNew)
    kernel.constants.emplace_back(kernel.numRows++, value);
  return entry->second;
}

Rows Decoder::constant(const APInt &value) {
  APInt padded = value.zext(32 * rowsFor(value.getBitWidth()));
  Rows rows;
  for (unsigned bit = 0; bit < padded.getBitWidth(); bit += 32)
    rows.push_back(constant(padded.extractBitsAsZExtValue(32, bit)));
  return rows;
}

Rows Decoder::constantRows(Constant *value) {
  Type *type = value->getType();
  if (type->isPointerTy()) {
    APInt offset(layout.getIndexTypeSizeInBits(type), 0);
    auto *base = dyn_cast<GlobalValue>(
        value->stripAndAccumulateConstantOffsets(layout, offset, true));
    if (base && base->getType() == type && globals.contains(base))
      return constant(offset + globals.at(base));
  }
  if (auto *expression = dyn_cast<ConstantExpr>(value)) {
    // It is computed again at each use, as this place may not dominate others.
    Instruction *user = current, *instruction = expression->getAsInstruction();
    instruction->insertBefore(user->getIterator());
    decode(*instruction);
    current = user;
    return values.at(instruction);
  }
  if (type->isAggregateType() || type->isVectorTy()) {
    Rows all;
    for (unsigned i = 0; all.size() < numRows(type); ++i)
      all.append(rows(value->getAggregateElement(i)));
    return all;
  }
  if (auto *integer = dyn_cast<ConstantInt>(value))
    return constant(integer->getValue());
  if (auto *number = dyn_cast<ConstantFP>(value))
    return constant(number->getValue().bitcastToAPInt());
  // All ones is a NaN, which shows if the value is used after all.
  if (isa<UndefValue>(value))
    return constant(APInt::getAllOnes(elementBits(type)));
  if (!value->isNullValue())
    reject("the module does not define '" + value->getName() + "' as data");
  return constant(APInt::getZero(elementBits(type)));
}

void Decoder::define(const Value *value, Rows rows) {
  values[value] = std::move(rows);
}

Rows Decoder::rows(Value *value) {
  if (auto *known = dyn_cast<Constant>(value))
    return constantRows(known);
  return values.at(value);
}

Rows Decoder::words(Value *value) {
  Type *type = value->getType();
  return repack(rows(value), elementBits(type), 32,
                divideCeil(numElements(type) * elementBits(type), 32));
}

Rows Decoder::fromWords(RowRange words, Type *type) {
  return repack(words, 32, elementBits(type), numElements(type));
}

int64_t Decoder::immediate(unsigned i) {
  if (auto *value = dyn_cast<ConstantInt>(current->getOperand(i)))
    return value->getBitWidth() == 1 ? value->isOne() : value->getSExtValue();
  reject(formatv("operand {0} must be a constant", i));
  return 0;
}

Row Decoder::gather(ArrayRef<Field> fields) {
  SmallVector<Field, 4> merged;
  for (Field field : fields) {
    if (auto origin = origins.find(field.row);
        origin != origins.end() &&
        field.from + field.width <= origin->second.width) {
      field.row = origin->second.row;
      field.from += origin->second.from;
    }
    if (!merged.empty() && merged.back().row == field.row &&
        merged.back().from + merged.back().width == field.from)
      merged.back().width += field.width;
    else
      merged.push_back(field);
  }
  if (merged.empty())
    return constant(0);
  if (merged.front().width == 32)
    return merged.front().row;

  std::optional<Row> result;
  for (Field field : merged) {
    auto place = [from = field.from, to = field.to,
                  mask = maskTrailingOnes<uint32_t>(field.width)](
                     uint32_t word) { return (word >> from & mask) << to; };
    auto add = [place](uint32_t sum, uint32_t word) {
      return sum | place(word);
    };
    result = (result ? map(add, *result, field.row) : map(place, field.row))[0];
  }
  if (merged.size() == 1)
    origins[*result] = merged.front();
  return *result;
}

Rows Decoder::repack(RowRange rows, unsigned fromBits, unsigned toBits,
                     unsigned count) {
  unsigned available = rows.size() / rowsFor(fromBits) * fromBits;
  Rows result;
  for (unsigned element = 0; element < count; ++element) {
    for (unsigned part = 0; part < rowsFor(toBits); ++part) {
      unsigned begin = element * toBits + 32 * part;
      unsigned end = std::min({begin + 32, (element + 1) * toBits, available});
      SmallVector<Field, 8> fields;
      bool isWholeRow = false;
      for (unsigned bit = begin; bit < end; bit += fields.back().width) {
        unsigned within = bit % fromBits, from = within % 32;
        unsigned left = std::min(32 - from, fromBits - within);
        isWholeRow = fields.empty() && from == 0 && left == end - begin;
        fields.push_back(
            {rows[bit / fromBits * rowsFor(fromBits) + within / 32],
             uint8_t(from), uint8_t(std::min(left, end - bit)),
             uint8_t(bit - begin)});
      }
      result.push_back(isWholeRow ? fields.front().row : gather(fields));
    }
  }
  return result;
}

void Decoder::markAwaited(RowRange rows) {
  Row time = compute(
      1, {}, [](Wave &wave) { wave.broadcast(0, wave.wgmmas.issued); })[0];
  for (Row row : rows)
    issueTimes[row] = time;
}

void Decoder::checkAwaited(RowRange ins) {
  if (auto *call = dyn_cast<CallInst>(current); call && call->isInlineAsm())
    return;
  for (Row row : ins) {
    auto found = issueTimes.find(row);
    if (found == issueTimes.end())
      continue;
    decltype(lastAwaited) awaited = {found->second, current->getParent()};
    if (std::exchange(lastAwaited, awaited) == awaited)
      continue;
    perform(0, found->second, [](Wave &wave) {
      if (wave.in(0)[wave.firstLane()] >
          wave.clock.finished(wave.agent(Engine::Wgmma)))
        wave.fail("a wgmma's result is used before a wait has covered it");
    });
  }
}

Rows Decoder::perform(unsigned numOuts, RowRange ins,
                      std::function<void(Wave &)> run) {
  checkAwaited(ins);
  Rows outs = newRows(numOuts);
  steps->push_back({std::move(run), to_vector<2>(outs), to_vector<4>(ins),
                    current, /*pure=*/false});
  return outs;
}

Rows Decoder::compute(unsigned numOuts, RowRange ins,
                      std::function<void(Wave &)> run) {
  Rows outs = perform(numOuts, ins, std::move(run));
  steps->back().pure = true;
  return outs;
}

Rows Decoder::emitPerElement(unsigned numOuts, ArrayRef<RowRange> arguments,
                             ArrayRef<unsigned> sizes,
                             const std::function<void(Wave &)> &run) {
  size_t count = 0;
  for (auto [rows, size] : zip_equal(arguments, sizes))
    count = std::max(count, rows.size() / size);
  Rows result;
  for (size_t element = 0; element < count; ++element) {
    Rows ins;
    for (auto [rows, size] : zip_equal(arguments, sizes))
      append_range(ins, rows.slice(element * size % rows.size(), size));
    result.append(compute(numOuts, ins, run));
  }
  return result;
}

uint64_t Decoder::allocatePrivate(uint64_t bytes, Align alignment) {
  uint64_t address = alignTo(kernel.privateBytes, alignment);
  kernel.privateBytes = address + bytes;
  return address;
}

static bool isSupported(Type *type) {
  if (type->isFloatingPointTy())
    return type->getPrimitiveSizeInBits() <= 64;
  return !type->isScalableTy() && !type->isTargetExtTy() &&
         all_of(type->subtypes(), isSupported);
}

Decoded Decoder::dispatch(Instruction &instruction) {
  if (!isSupported(instruction.getType()) ||
      !all_of(instruction.operand_values(),
              [](Value *value) { return isSupported(value->getType()); }))
    return std::nullopt;
  for (auto *family :
       {decodeValueOp, decodeIntegerOp, decodeFloatOp, decodeMemoryOp})
    if (Decoded rows = family(*this, instruction))
      return rows;

  auto *call = dyn_cast<CallInst>(&instruction);
  if (!call)
    return std::nullopt;
  using Family = Decoded (*)(Decoder &, CallInst &);
  static constexpr Family amd[] = {decodeMfma, decodeAmdMemoryOp, decodeAmdOp};
  static constexpr Family nvidia[] = {decodeMma, decodeNvidiaMemoryOp,
                                      decodeNvidiaOp, decodeMbarrierOp,
                                      decodeWgmma};
  for (Family family : chip.isAmd() ? ArrayRef(amd) : ArrayRef(nvidia))
    if (Decoded rows = family(*this, *call))
      return rows;
  return std::nullopt;
}

void Decoder::decode(Instruction &instruction) {
  current = &instruction;
  if (Decoded rows = dispatch(instruction))
    return define(&instruction, std::move(*rows));
  StringRef name = instruction.getOpcodeName();
  if (auto *call = dyn_cast<CallInst>(&instruction))
    name = call->isInlineAsm() ? "asm" : call->getCalledOperand()->getName();
  define(&instruction,
         reject(formatv("the simulator does not know this '{0}' on {1}", name,
                        chip.name)));
}

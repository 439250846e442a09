// Builds one lane's share of a tile program.

#include "LaneBuilder.h"

#include <map>

using namespace mlir;

namespace mla {

SmallVector<Element> LaneTile::gather(uint32_t first,
                                      ArrayRef<uint32_t> bases) const {
  SmallVector<Element> values;
  for (uint32_t i = 0; i < 1u << bases.size(); ++i)
    values.push_back(at(first ^ applyMap(bases, i)));
  return values;
}

void LaneTile::scatter(uint32_t first, ArrayRef<uint32_t> bases,
                       ArrayRef<Element> values) {
  for (auto [i, value] : llvm::enumerate(values))
    at(first ^ applyMap(bases, i)) = value;
}

LaneBuilder::LaneBuilder(func::FuncOp kernel, const GpuConfig &config)
    : ImplicitLocOpBuilder(kernel.getLoc(), kernel.getContext()),
      config(config), target(*config.target), entry(&kernel.front()) {
  setInsertionPointToStart(entry);
  threadId = ThreadIdOp::create(*this);
  warpId = UniformOp::create(*this, shiftLeft(threadId, -int(target.laneBits)));
  zeros = LLVM::AddressOfOp::create(
      *this, LLVM::LLVMPointerType::get(getContext(), 1), zeroPageName);
  ownZeros = offsetBy(zeros, mask(threadId, 16));
}

Value LaneBuilder::constant(TypedAttr value) {
  Value &made = constants[value];
  if (!made) {
    auto top = OpBuilder::atBlockBegin(entry);
    made = arith::ConstantOp::create(top, getLoc(), value);
  }
  return made;
}

Value LaneBuilder::shiftLeft(Value value, int places) {
  return places >= 0 ? with<arith::ShLIOp>(value, places)
                     : with<arith::ShRUIOp>(value, -places);
}

Value LaneBuilder::reinterpret(Value value, Type type) {
  return createOrFold<LLVM::BitcastOp>(type, value);
}

Value LaneBuilder::vectorOf(ValueRange scalars) {
  Value vector = LLVM::PoisonOp::create(
      *this, VectorType::get(scalars.size(), scalars.front().getType()));
  for (auto [i, scalar] : llvm::enumerate(scalars))
    vector = LLVM::InsertElementOp::create(*this, vector, scalar, word(i));
  return vector;
}

SmallVector<Value> LaneBuilder::scalarsOf(Value vector) {
  SmallVector<Value> scalars;
  for (int64_t i = 0; i < cast<VectorType>(vector.getType()).getNumElements();
       ++i)
    scalars.push_back(LLVM::ExtractElementOp::create(*this, vector, word(i)));
  return scalars;
}

Value LaneBuilder::applyTo(Value number, ArrayRef<uint32_t> map) {
  // Bits that move by the same distance take one shift and one mask together.
  std::map<int, uint32_t> moves;
  for (auto [from, base] : llvm::enumerate(map))
    for (uint32_t to : splitBits(base))
      moves[int(llvm::Log2_32(to)) - int(from)] |= to;
  Value result = word(0);
  for (auto [places, bits] : moves)
    result = createOrFold<arith::XOrIOp>(mask(shiftLeft(number, places), bits),
                                         result);
  return result;
}

Value LaneBuilder::isFirstReplica(ArrayRef<uint32_t> map) {
  uint32_t ignored = 0;
  for (auto [bit, base] : llvm::enumerate(map))
    ignored |= uint32_t(!base) << bit;
  return createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                     mask(threadId, ignored), word(0));
}

Value LaneBuilder::isFirstThread() {
  return isFirstReplica(Bases(llvm::Log2_32(config.block.threads()), 0));
}

Value LaneBuilder::packBytes(ArrayRef<Element> bytes) {
  SetVector<Value> words;
  uint32_t selector = 0;
  bool inPlace = true;
  for (auto [i, byte] : llvm::enumerate(bytes)) {
    words.insert(byte.value);
    uint32_t source = 4 * (byte.value != words.front()) + byte.slot;
    selector |= source << 4 * i;
    inPlace &= source == i;
  }
  if (words.size() > 2)
    return PermuteOp::create(*this, packBytes(bytes.take_front(2)),
                             packBytes(bytes.drop_front(2)), 0x5410);
  return inPlace
             ? words.front()
             : PermuteOp::create(*this, words.front(), words.back(), selector)
                   .getResult();
}

Value LaneBuilder::packWord(ArrayRef<Element> elements, Type type) {
  unsigned bits = storageBits(type);
  if (elements.front().value.getType().isF32() && bits == 8) {
    Value packed = word(0);
    for (size_t i = 0; i < elements.size(); i += 2)
      packed = RoundPairOp::create(*this, elements[i].value,
                                   elements.take_front(i + 2).back().value,
                                   packed, i / 2);
    return packed;
  }
  if (elements.front().value.getType().isF32()) {
    Value pair = vectorOf({elements.front().value, elements.back().value});
    return reinterpret(
        arith::TruncFOp::create(*this, VectorType::get(2, type), pair),
        getI32Type());
  }
  // Half bytes are only ever loaded and moved in their pairs.
  SmallVector<Element> bytes;
  for (unsigned bit = 0; bit < elements.size() * bits; bit += 8) {
    const Element &element = elements[bit / bits];
    bytes.push_back({element.value, (element.slot * bits + bit % bits) / 8});
  }
  return packBytes(bytes);
}

SmallVector<Value> LaneBuilder::pack(ArrayRef<Element> elements, Type type) {
  unsigned bits = storageBits(type);
  SmallVector<Value> words;
  while (!elements.empty()) {
    ArrayRef<Element> next = elements.take_front(std::max(1u, 32 / bits));
    elements = elements.drop_front(next.size());
    if (bits < 32)
      words.push_back(packWord(next, type));
    else if (bits == 64)
      words.append(scalarsOf(
          reinterpret(next[0].value, VectorType::get(2, getI32Type()))));
    else if (type.isInteger(1))
      words.push_back(
          arith::ExtUIOp::create(*this, getI32Type(), next[0].value));
    else
      words.push_back(reinterpret(next[0].value, getI32Type()));
  }
  return words;
}

SmallVector<Element> LaneBuilder::unpack(ValueRange words, Type type,
                                         unsigned count) {
  unsigned bits = storageBits(type);
  SmallVector<Element> elements;
  for (unsigned i = 0; i < count; ++i)
    if (bits < 32)
      elements.push_back({words[i * bits / 32], i % (32 / bits)});
    else if (bits == 64)
      elements.push_back({reinterpret(vectorOf(words.slice(2 * i, 2)), type)});
    else if (type.isInteger(1))
      elements.push_back({arith::CmpIOp::create(*this, arith::CmpIPredicate::ne,
                                                words[i], word(0))});
    else
      elements.push_back({reinterpret(words[i], type)});
  return elements;
}

Value LaneBuilder::offsetBy(Value pointer, Value bytes) {
  if (matchPattern(bytes, m_Zero()))
    return pointer;
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             bytes);
}

Value LaneBuilder::offsetBy(Value pointer, uint32_t bytes) {
  if (!bytes)
    return pointer;
  // With no wrapping, the offset can become part of the instruction.
  return LLVM::GEPOp::create(*this, pointer.getType(), getI8Type(), pointer,
                             word(bytes), LLVM::GEPNoWrapFlags::nuw);
}

SmallVector<Value> LaneBuilder::loadWords(Value pointer, unsigned bytes,
                                          unsigned align, bool invariant) {
  Type type = bytes > 4 ? Type(VectorType::get(bytes / 4, getI32Type()))
                        : getIntegerType(8 * bytes);
  auto load =
      LLVM::LoadOp::create(*this, type, pointer, std::min(bytes, align));
  load.setInvariant(invariant);
  if (bytes > 4)
    return scalarsOf(load);
  return {bytes == 4 ? Value(load)
                     : arith::ExtUIOp::create(*this, getI32Type(), load)};
}

void LaneBuilder::storeWords(ValueRange words, Value pointer, unsigned bytes) {
  Value value = bytes > 4 ? vectorOf(words) : words.front();
  if (bytes < 4)
    value = arith::TruncIOp::create(*this, getIntegerType(8 * bytes), value);
  LLVM::StoreOp::create(*this, value, pointer, bytes);
}

void LaneBuilder::when(Value condition, function_ref<void()> body) {
  if (matchPattern(condition, m_One()))
    return body();
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

void LaneBuilder::inFirstWarp(function_ref<void()> body) {
  Value warp = ofWarp(splitBits(config.warps() - 1));
  when(createOrFold<arith::CmpIOp>(arith::CmpIPredicate::eq, warp, word(0)),
       body);
}

Value LaneBuilder::assembly(Type result, StringRef text, StringRef constraints,
                            ValueRange operands, bool hasSideEffects) {
  return LLVM::InlineAsmOp::create(*this, result, operands, text, constraints,
                                   hasSideEffects, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None,
                                   LLVM::AsmDialectAttr(), ArrayAttr())
      .getRes();
}

} // namespace mla

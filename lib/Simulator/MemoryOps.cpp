//===- MemoryOps.cpp - Pointers, loads, stores, atomics and fences --------===//

#include "Decoder.h"

#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/IntrinsicInst.h"

#include <atomic>
#include <mutex>

using namespace llvm;
using namespace mla::sim;

/// AMD's ptr addrspace(7): a 32-bit offset, then a buffer descriptor.
static bool isBufferPointer(Decoder &d, Type *pointer) {
  return d.chip.isAmd() && pointer->getPointerAddressSpace() == 7;
}

Space mla::sim::spaceOf(Decoder &d, Type *pointer) {
  unsigned space = pointer->getPointerAddressSpace();
  if (space == 0)
    return Space::Generic;
  // A cluster has one block here, so its shared memory is the block's.
  if (space == 3 || (space == 7 && !d.chip.isAmd()))
    return Space::Shared;
  if (space == 5)
    return Space::Private;
  // 101 holds the parameters of an NVIDIA kernel.
  if (space != 1 && space != 4 && space != 101)
    d.reject("the simulator does not know address space " + Twine(space));
  return Space::Global;
}

Rows mla::sim::addressRows(Decoder &d, Value *pointer) {
  Rows rows = d.rows(pointer);
  rows.resize(2, d.constant(0));
  return rows;
}

static Rows castAddress(Decoder &d, RowRange pointer, Space from, Type *to) {
  Rows result(pointer);
  if (from == Space::Shared || from == Space::Private) {
    uint32_t aperture =
        from == Space::Shared ? sharedAperture : privateAperture;
    result = {pointer[0], d.constant(aperture)};
  }
  Space space = spaceOf(d, to);
  if (space == Space::Shared || space == Space::Private)
    result[1] = d.constant(0);
  result.resize(rowsFor(d.elementBits(to)));
  return result;
}

static Rows decodeAddressCast(Decoder &d, Value *source, Type *to) {
  Type *from = source->getType();
  Rows pointers = d.rows(source), result;
  size_t size = rowsFor(d.elementBits(from));
  for (size_t first = 0; first < pointers.size(); first += size) {
    RowRange pointer = RowRange(pointers).slice(first, size);
    if (isBufferPointer(d, to) && from->getPointerAddressSpace() == 8)
      result.append(chain(d.constant(0), pointer));
    else
      result.append(castAddress(d, pointer, spaceOf(d, from), to));
  }
  return result;
}

static Rows decodeAlloca(Decoder &d, AllocaInst &alloca) {
  std::optional<TypeSize> size = alloca.getAllocationSize(d.layout);
  if (!size || *size > 1 << 19)
    return d.reject("an alloca needs a constant size of at most 512 KiB");
  return castAddress(d, d.constant(d.allocatePrivate(*size, alloca.getAlign())),
                     Space::Private, alloca.getType());
}

template <typename T>
static Rows addOffsets(Decoder &d, GetElementPtrInst &gep, Rows pointers) {
  T fixed = 0;
  for (auto it = gep_type_begin(gep), end = gep_type_end(gep); it != end;
       ++it) {
    Value *index = it.getOperand();
    if (StructType *record = it.getStructTypeOrNull()) {
      fixed += d.layout.getStructLayout(record)->getElementOffset(
          cast<Constant>(index)->getUniqueInteger().getZExtValue());
      continue;
    }
    T stride = it.getSequentialElementStride(d.layout);
    if (auto *known = dyn_cast<ConstantInt>(index))
      fixed += known->getValue().sextOrTrunc(64).getZExtValue() * stride;
    else
      pointers =
          d.map([stride](T base, T i) { return base + i * stride; }, pointers,
                resize(d, d.rows(index), d.elementBits(index->getType()),
                       8 * sizeof(T), true));
  }
  if (fixed)
    pointers = d.map([fixed](T base) { return base + fixed; }, pointers);
  return pointers;
}

static Rows decodeGep(Decoder &d, GetElementPtrInst &gep) {
  Type *type = gep.getType();
  Rows base = d.operand(0);
  if (isBufferPointer(d, type) && !type->isVectorTy()) {
    base[0] = addOffsets<uint32_t>(d, gep, {base[0]})[0];
    return base;
  }
  if (d.elementBits(type) > 64)
    return d.reject("the simulator cannot index this kind of pointer");
  Rows pointers;
  while (pointers.size() < d.numRows(type))
    pointers.append(base);
  return d.elementBits(type) == 32 ? addOffsets<uint32_t>(d, gep, pointers)
                                   : addOffsets<uint64_t>(d, gep, pointers);
}

/// Makes global atomics atomic among the host's threads.
static std::mutex atomicMutex;

namespace {
/// Where a load or a store goes.
struct Site {
  Action action;
  Rows pointer;
  Type *pointerType;
  Align alignment;
  uint64_t offset = 0;
  /// If set, only the lanes where this is not zero take part.
  std::optional<Row> predicate = std::nullopt;
};
} // namespace

/// Accesses at most 16 bytes. Returns the words read.
static Rows accessPiece(Decoder &d, const Site &site, unsigned bytes,
                        RowRange words) {
  if (isBufferPointer(d, site.pointerType) && !site.predicate) {
    Rows offset = d.map(
        [more = uint32_t(site.offset)](uint32_t base) { return base + more; },
        site.pointer[0]);
    return accessBuffer(
        d, site.action,
        chain(RowRange(site.pointer).drop_front(), offset, d.constant(0)),
        bytes, words);
  }
  Rows ins = site.pointer;
  ins.resize(2, ins[0]);
  ins.append(chain(site.predicate.value_or(ins[0]), words));
  unsigned alignment = std::min<uint64_t>(
      commonAlignment(site.alignment, site.offset).value(), maxAccessBytes);
  return d.perform(
      writes(site.action) ? 0 : divideCeil(bytes, 4), ins,
      [=, space = spaceOf(d, site.pointerType), action = site.action,
       offset = site.offset,
       isPredicated = site.predicate.has_value()](Wave &wave) {
        Transfer transfer(space, isPredicated ? wave.where(2) : wave.active,
                          bytes, alignment);
        wave.readAddresses(transfer, 0, int64_t(offset));
        if (writes(action))
          wave.readInputs(transfer, 3);
        std::unique_lock lock(atomicMutex, std::defer_lock);
        if (action == Action::AtomicRead || action == Action::AtomicWrite)
          lock.lock();
        wave.access(action, transfer);
        wave.writeOutputs(transfer);
      });
}

/// Loads or stores a value in the pieces that its alignment allows a back end.
static Rows accessValue(Decoder &d, Site site, Type *type, RowRange value) {
  Rows result;
  if (type->isAggregateType()) {
    auto *record = dyn_cast<StructType>(type);
    uint64_t base = site.offset;
    for (unsigned i = 0;
         Type *member = ExtractValueInst::getIndexedType(type, i); ++i) {
      site.offset =
          base + (record ? d.layout.getStructLayout(record)->getElementOffset(i)
                         : d.layout.getTypeAllocSize(member) * i);
      RowRange part = value.take_front(d.numRows(member));
      value = value.drop_front(part.size());
      result.append(accessValue(d, site, member, part));
    }
    return result;
  }
  uint64_t left = d.layout.getTypeStoreSize(type);
  Rows words = writes(site.action) ? d.repack(value, d.elementBits(type), 32,
                                              divideCeil(left, 4))
                                   : Rows();
  uint64_t widest = std::clamp<uint64_t>(
      commonAlignment(site.alignment, site.offset).value(), 4, maxAccessBytes);
  for (RowRange rest = words; left;) {
    unsigned bytes = left < 4 ? left : std::min(widest, bit_floor(left));
    RowRange part = rest.take_front(divideCeil(bytes, 4));
    rest = rest.drop_front(part.size());
    result.append(accessPiece(d, site, bytes, part));
    site.offset += bytes;
    left -= bytes;
  }
  return writes(site.action) ? result : d.fromWords(result, type);
}

static Site siteOf(Decoder &d, Action action, Value *pointer, Align alignment) {
  return {action, d.rows(pointer), pointer->getType(), alignment};
}

/// Masked loads and stores, gathers and scatters, element by element.
static Rows decodeMasked(Decoder &d, CallInst &call) {
  bool isStore = call.getType()->isVoidTy();
  unsigned pointerIndex = isStore;
  Value *pointer = call.getOperand(pointerIndex);
  // What is stored, or what a load leaves in the elements that it skips.
  Value *vector = call.getOperand(isStore ? 0 : 2);
  Type *element = vector->getType()->getScalarType();
  if (d.elementBits(element) % 8)
    return d.reject("a masked access needs elements of whole bytes");
  Site whole = siteOf(d, isStore ? Action::Write : Action::Read, pointer,
                      call.getParamAlign(pointerIndex).valueOrOne());
  Rows values = d.rows(vector), result;
  size_t size = d.numRows(element);
  size_t pointerSize = rowsFor(d.elementBits(pointer->getType()));
  for (auto [i, flag] : enumerate(d.operand(pointerIndex + 1))) {
    Site site = whole;
    site.predicate = flag;
    if (pointer->getType()->isVectorTy())
      site.pointer =
          Rows(RowRange(whole.pointer).slice(i * pointerSize, pointerSize));
    else
      site.offset = i * d.elementBits(element) / 8;
    RowRange value = RowRange(values).slice(i * size, size);
    Rows loaded = accessValue(d, site, element, value);
    if (!isStore)
      result.append(select(d, flag, loaded, value));
  }
  return result;
}

static Rows decodeMemoryIntrinsic(Decoder &d, MemIntrinsic &call) {
  auto *length = dyn_cast<ConstantInt>(call.getLength());
  if (!length || length->getValue().ugt(1 << 12))
    return d.reject("the length must be a constant of at most 4096 bytes");
  if (length->isZero())
    return {};
  Type *type = FixedVectorType::get(Type::getInt8Ty(call.getContext()),
                                    length->getZExtValue());
  Rows bytes(length->getZExtValue(), d.operand(1)[0]);
  if (auto *copy = dyn_cast<MemTransferInst>(&call))
    bytes = accessValue(d,
                        siteOf(d, Action::Read, copy->getRawSource(),
                               copy->getSourceAlign().valueOrOne()),
                        type, {});
  return accessValue(d,
                     siteOf(d, Action::Write, call.getRawDest(),
                            call.getDestAlign().valueOrOne()),
                     type, bytes);
}

using Update = std::function<APInt(const APInt &old, const APInt &value)>;

static Update floatUpdateOf(AtomicRMWInst &rmw) {
  APFloat (*combine)(const APFloat &, const APFloat &) = nullptr;
  switch (rmw.getOperation()) {
  case AtomicRMWInst::FAdd:
    combine = [](const APFloat &a, const APFloat &b) { return a + b; };
    break;
  case AtomicRMWInst::FSub:
    combine = [](const APFloat &a, const APFloat &b) { return a - b; };
    break;
  case AtomicRMWInst::FMax:
    combine = maxnum;
    break;
  case AtomicRMWInst::FMin:
    combine = minnum;
    break;
  default:
    combine = rmw.getOperation() == AtomicRMWInst::FMaximum ? maximum : minimum;
  }
  Type *element = rmw.getType()->getScalarType();
  return [combine, bits = element->getScalarSizeInBits(),
          semantics = &element->getFltSemantics()](APInt old,
                                                   const APInt &value) {
    for (unsigned at = 0; at < old.getBitWidth(); at += bits)
      old.insertBits(combine(APFloat(*semantics, old.extractBits(bits, at)),
                             APFloat(*semantics, value.extractBits(bits, at)))
                         .bitcastToAPInt(),
                     at);
    return old;
  };
}

static APInt combineIntegers(AtomicRMWInst::BinOp op, const APInt &old,
                             const APInt &value) {
  switch (op) {
  case AtomicRMWInst::Add:
    return old + value;
  case AtomicRMWInst::Sub:
    return old - value;
  case AtomicRMWInst::And:
    return old & value;
  case AtomicRMWInst::Nand:
    return ~(old & value);
  case AtomicRMWInst::Or:
    return old | value;
  case AtomicRMWInst::Xor:
    return old ^ value;
  case AtomicRMWInst::Max:
    return APIntOps::smax(old, value);
  case AtomicRMWInst::Min:
    return APIntOps::smin(old, value);
  case AtomicRMWInst::UMax:
    return APIntOps::umax(old, value);
  case AtomicRMWInst::UMin:
    return APIntOps::umin(old, value);
  case AtomicRMWInst::UIncWrap:
    return old.uge(value) ? APInt::getZero(old.getBitWidth()) : old + 1;
  case AtomicRMWInst::UDecWrap:
    return old.isZero() || old.ugt(value) ? value : old - 1;
  case AtomicRMWInst::USubCond:
    return old.uge(value) ? old - value : old;
  case AtomicRMWInst::USubSat:
    return old.usub_sat(value);
  default:
    return value;
  }
}

/// Updates memory lane by lane and returns the old values. With `expected`, a
/// lane leaves memory as it is unless it holds that value.
static Rows decodeAtomic(Decoder &d, Value *value, Value *expected,
                         Update update) {
  Value *pointer = d.current->getOperand(0);
  Type *type = value->getType();
  unsigned bits = d.layout.getTypeSizeInBits(type);
  if (bits > 64)
    return d.reject("an atomic has more than 64 bits");
  auto twoWords = [&](Value *operand) {
    return d.repack(d.words(operand), 32, 32, 2);
  };
  Rows old = d.perform(
      2,
      chain(addressRows(d, pointer), twoWords(value),
            twoWords(expected ? expected : value)),
      [bits, update = std::move(update), isConditional = expected != nullptr,
       space = spaceOf(d, pointer->getType())](Wave &wave) {
        Transfer transfer(space, 0, bits / 8, bits / 8);
        wave.readAddresses(transfer, 0);
        std::scoped_lock lock(atomicMutex);
        for (unsigned lane : LanesOf{wave.active}) {
          auto input = [&](unsigned i) {
            return APInt(bits, Make_64(wave.in(i + 1)[lane], wave.in(i)[lane]));
          };
          auto &data = transfer.data[lane] = {};
          transfer.lanes = Mask(1) << lane;
          wave.access(Action::AtomicRead, transfer);
          wave.out(0)[lane] = data[0];
          wave.out(1)[lane] = data[1];
          APInt old(bits, Make_64(data[1], data[0]));
          if (isConditional && old != input(4))
            continue;
          uint64_t updated = update(old, input(2)).getZExtValue();
          data = {Lo_32(updated), Hi_32(updated)};
          wave.access(Action::AtomicWrite, transfer);
        }
      });
  return d.fromWords(old, type);
}

static Rows decodeReadModifyWrite(Decoder &d, AtomicRMWInst &rmw) {
  return decodeAtomic(
      d, rmw.getValOperand(), nullptr,
      rmw.isFloatingPointOperation()
          ? floatUpdateOf(rmw)
          : std::bind_front(combineIntegers, rmw.getOperation()));
}

static Rows decodeCompareExchange(Decoder &d, AtomicCmpXchgInst &exchange) {
  Value *expected = exchange.getCompareOperand();
  Rows old =
      decodeAtomic(d, exchange.getNewValOperand(), expected,
                   std::bind_front(combineIntegers, AtomicRMWInst::Xchg));
  return d.error ? old : chain(old, allEqual(d, old, d.rows(expected)));
}

static Rows decodeFence(Decoder &d, FenceInst &fence) {
  StringRef scope =
      fence.getContext().getSyncScopeName(fence.getSyncScopeID()).value_or("");
  // A fence for one address space orders only global memory on AMD.
  bool finishesShared = isReleaseOrStronger(fence.getOrdering()) &&
                        scope != "singlethread" && scope != "wavefront" &&
                        !scope.ends_with("one-as");
  return d.perform(0, {}, [finishesShared](Wave &wave) {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (finishesShared)
      wave.finishAccesses();
  });
}

Decoded mla::sim::decodeMemoryOp(Decoder &d, Instruction &instruction) {
  if (auto *gep = dyn_cast<GetElementPtrInst>(&instruction))
    return decodeGep(d, *gep);
  if (auto *load = dyn_cast<LoadInst>(&instruction))
    return accessValue(
        d,
        siteOf(d, load->isAtomic() ? Action::AtomicRead : Action::Read,
               load->getPointerOperand(), load->getAlign()),
        load->getType(), {});
  if (auto *store = dyn_cast<StoreInst>(&instruction))
    return accessValue(
        d,
        siteOf(d, store->isAtomic() ? Action::AtomicWrite : Action::Write,
               store->getPointerOperand(), store->getAlign()),
        store->getValueOperand()->getType(), d.operand(0));
  if (isa<AddrSpaceCastInst>(instruction))
    return decodeAddressCast(d, instruction.getOperand(0),
                             instruction.getType());
  if (auto *alloca = dyn_cast<AllocaInst>(&instruction))
    return decodeAlloca(d, *alloca);
  if (auto *rmw = dyn_cast<AtomicRMWInst>(&instruction))
    return decodeReadModifyWrite(d, *rmw);
  if (auto *exchange = dyn_cast<AtomicCmpXchgInst>(&instruction))
    return decodeCompareExchange(d, *exchange);
  if (auto *call = dyn_cast<CallInst>(&instruction);
      call && assemblyOf(*call) == "atom.acq_rel.gpu.global.inc.u32$0,[$1],$2;")
    return decodeAtomic(
        d, call->getArgOperand(1), nullptr,
        std::bind_front(combineIntegers, AtomicRMWInst::UIncWrap));
  if (auto *fence = dyn_cast<FenceInst>(&instruction))
    return decodeFence(d, *fence);
  if (auto *call = dyn_cast<MemIntrinsic>(&instruction))
    return decodeMemoryIntrinsic(d, *call);
  if (is_contained({Intrinsic::masked_load, Intrinsic::masked_store,
                    Intrinsic::masked_gather, Intrinsic::masked_scatter},
                   intrinsicOf(instruction)))
    return decodeMasked(d, cast<CallInst>(instruction));
  return std::nullopt;
}

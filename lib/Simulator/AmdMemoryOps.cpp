//===- AmdMemoryOps.cpp - AMD's buffers, LDS copies, waits and barrier ----===//

#include "Decoder.h"

#include "llvm/IR/IntrinsicsAMDGPU.h"

using namespace llvm;
using namespace mla::sim;

/// The inputs that say where a buffer access goes.
enum BufferInput : uint8_t {
  BaseLow,
  BaseHigh,
  NumRecords,
  Flags,
  Offset,
  ScalarOffset,
  NumBufferInputs
};

/// Each dword is range-checked by itself: out of range, a load gives zero and a
/// store vanishes. Sources disagree on whether the check includes the scalar
/// offset, so an access for which that matters is an error.
static void transferBuffer(Wave &wave, Action action, Transfer &transfer,
                           uint32_t immediate) {
  auto input = [&](BufferInput i) {
    return wave.uniform(i, "a buffer descriptor or scalar offset");
  };
  uint64_t base = Make_64(input(BaseHigh), input(BaseLow));
  uint64_t size = input(NumRecords), scalarOffset = input(ScalarOffset);
  constexpr uint32_t dataFormat = 0xf << 15, addLaneId = 1 << 23;
  if (base >> 48 || !(input(Flags) & dataFormat) || input(Flags) & addLaneId)
    return wave.fail("the buffer descriptor must have stride 0, a data format "
                     "and no lane id");

  unsigned unit = std::min(transfer.bytes, 4u);
  std::array<unsigned, maxLanes> bytesInRange;
  Mask partial = 0;
  for (unsigned lane : LanesOf{transfer.lanes}) {
    uint64_t offset = uint32_t(wave.in(Offset)[lane] + immediate);
    auto reach = [&](uint64_t from) -> unsigned {
      return from + transfer.bytes <= size
                 ? transfer.bytes
                 : alignDown(size - std::min(size, from), unit);
    };
    bytesInRange[lane] = reach(offset);
    if (bytesInRange[lane] != reach(offset + scalarOffset))
      return wave.fail("out-of-bounds buffer access: only the scalar offset "
                       "takes lane " +
                       Twine(lane) + " out of range");
    transfer.addresses[lane] = base + scalarOffset + offset;
    partial |= Mask(bytesInRange[lane] < transfer.bytes) << lane;
    if (!writes(action))
      transfer.data[lane] = {};
  }

  Mask lanes = transfer.lanes;
  unsigned bytes = transfer.bytes;
  transfer.lanes &= ~partial;
  wave.access(action, transfer);
  for (unsigned lane : LanesOf{partial}) {
    transfer.lanes = Mask(1) << lane;
    transfer.bytes = bytesInRange[lane];
    if (transfer.bytes)
      wave.access(action, transfer);
  }
  transfer.lanes = lanes;
  transfer.bytes = bytes;
}

static unsigned dwordAlignment(unsigned bytes) {
  return std::min(bit_floor(bytes), 4u);
}

Rows mla::sim::accessBuffer(Decoder &d, Action action, RowRange place,
                            unsigned bytes, RowRange words) {
  if (bytes > maxAccessBytes)
    return d.reject("a buffer access has more than 16 bytes");
  return d.perform(writes(action) ? 0 : divideCeil(bytes, 4),
                   chain(place, words), [=](Wave &wave) {
                     Transfer transfer(Space::Global, wave.active, bytes,
                                       dwordAlignment(bytes));
                     if (writes(action))
                       wave.readInputs(transfer, NumBufferInputs);
                     transferBuffer(wave, action, transfer, 0);
                     wave.writeOutputs(transfer);
                   });
}

/// The operands from `first` are the descriptor and the two offsets.
static Decoded decodeBufferAccess(Decoder &d, Action action, Type *type,
                                  unsigned first) {
  if (!type->isSingleValueType())
    return std::nullopt;
  Rows place =
      chain(d.operand(first), d.operand(first + 1), d.operand(first + 2));
  unsigned bytes = d.layout.getTypeStoreSize(type);
  if (writes(action))
    return accessBuffer(d, action, place, bytes, d.operandWords(0));
  return d.result(accessBuffer(d, action, place, bytes));
}

static Rows makeDescriptor(Decoder &d, CallInst &call) {
  Rows base = addressRows(d, call.getOperand(0));
  Rows high =
      d.map([](uint32_t word,
               uint32_t stride) { return (word & 0xffff) | stride << 16; },
            base[1], d.operand(1));
  Rows descriptor = chain(base[0], high, d.operand(2)[0], d.operand(3));
  return call.getType()->getPointerAddressSpace() == 7
             ? chain(d.constant(0), descriptor)
             : descriptor;
}

/// `source` holds a global address, or else the inputs of a buffer access.
static Rows copyToLds(Decoder &d, RowRange source, int64_t immediate) {
  int64_t bytes = d.immediate(2);
  if (!is_contained({1, 2, 4, 12, 16}, bytes))
    return d.reject("a copy to LDS moves 1, 2, 4, 12 or 16 bytes a lane");
  if (bytes > 4)
    requireGfx950(d);
  unsigned ldsInput = source.size();
  return d.perform(0, chain(source, d.operand(1)), [=](Wave &wave) {
    Transfer transfer(Space::Global, wave.active, bytes, dwordAlignment(bytes));
    // A narrow load fills its whole dword.
    if (bytes < 4)
      transfer.data = {};
    if (ldsInput == NumBufferInputs) {
      transferBuffer(wave, Action::Read, transfer, immediate);
    } else {
      wave.readAddresses(transfer, 0, immediate);
      wave.access(Action::Read, transfer);
    }
    uint32_t m0 = wave.uniform(ldsInput, "the LDS pointer");
    // The field is unsigned, and nothing promises that the sum wraps.
    if (int32_t(m0) < 0)
      return wave.fail("a copy's LDS pointer, which goes in m0, is negative");
    uint32_t base = m0 + immediate;
    for (unsigned lane = 0; lane < 64; ++lane)
      transfer.addresses[lane] = base + lane * (bytes > 4 ? 16 : 4);
    transfer.bytes = std::max(transfer.bytes, 4u);
    transfer.alignment = 4;
    wave.startCopy(transfer);
  });
}

static Rows decodeLoadToLds(Decoder &d, Value *pointer) {
  if (pointer->getType()->getPointerAddressSpace() != 7)
    return copyToLds(d, addressRows(d, pointer), d.immediate(3));
  Rows rows = d.rows(pointer);
  return copyToLds(d,
                   chain(RowRange(rows).drop_front(), rows[0], d.constant(0)),
                   d.immediate(3));
}

/// Each group of 16 lanes joins its elements into one list, of which lane t
/// gets the entries t, 16 + t, and so on.
template <unsigned Bits>
static Rows readTransposed(Decoder &d) {
  requireGfx950(d);
  return d.result(d.perform(2, d.operand(0), [](Wave &wave) {
    if (!wave.requireAllLanes())
      return;
    Transfer transfer(Space::Shared, wave.active, 8, 8);
    wave.readAddresses(transfer, 0);
    wave.access(Action::Read, transfer);
    constexpr unsigned perWord = 32 / Bits, perLane = 2 * perWord;
    for (unsigned word = 0; word < 2; ++word) {
      uint32_t *result = wave.out(word);
      for (unsigned group = 0; group < 64; group += 16) {
#pragma clang loop unroll(full)
        for (unsigned t = 0; t < 16; ++t) {
          uint32_t packed = 0;
          for (unsigned j = 0; j < perWord; ++j) {
            unsigned entry = 16 * j + t;
            uint32_t source = transfer.data[group + 8 * word + entry / perLane]
                                           [entry % perLane / perWord];
            packed |= (source >> entry % perWord * Bits & ((1u << Bits) - 1))
                      << j * Bits;
          }
          result[group + t] = packed;
        }
      }
    }
  }));
}

/// Ordinary loads also count on vmcnt, but the back end may move them, so only
/// the copies are counted: that never lands a copy earlier than the chip would.
static Rows decodeWait(Decoder &d) {
  uint32_t fields = d.immediate(0);
  uint32_t vmcnt = (fields & 0xf) | (fields >> 14 & 3) << 4;
  uint32_t lgkmcnt = fields >> 8 & 0xf;
  return d.perform(0, {}, [=](Wave &wave) {
    constexpr uint32_t noWait = 63;
    if (vmcnt != noWait)
      wave.waitForCopies(wave.copies.issued -
                         std::min(vmcnt, wave.copies.issued));
    if (lgkmcnt == 0)
      wave.finishAccesses();
  });
}

Decoded mla::sim::decodeAmdMemoryOp(Decoder &d, CallInst &call) {
  using namespace Intrinsic;
  switch (call.getIntrinsicID()) {
  case amdgcn_make_buffer_rsrc:
    return makeDescriptor(d, call);
  case amdgcn_raw_buffer_load:
  case amdgcn_raw_ptr_buffer_load:
    return decodeBufferAccess(d, Action::Read, call.getType(), 0);
  case amdgcn_raw_buffer_store:
  case amdgcn_raw_ptr_buffer_store:
    return decodeBufferAccess(d, Action::Write, call.getOperand(0)->getType(),
                              1);
  case amdgcn_raw_buffer_load_lds:
  case amdgcn_raw_ptr_buffer_load_lds:
    return copyToLds(d, chain(d.operand(0), d.operand(3), d.operand(4)),
                     d.immediate(5));
  case amdgcn_global_load_lds:
  case amdgcn_load_to_lds:
    return decodeLoadToLds(d, call.getOperand(0));
  case amdgcn_ds_read_tr4_b64:
    return readTransposed<4>(d);
  case amdgcn_ds_read_tr8_b64:
    return readTransposed<8>(d);
  case amdgcn_ds_read_tr16_b64:
    return readTransposed<16>(d);
  case amdgcn_s_waitcnt:
    return decodeWait(d);
  case amdgcn_s_barrier:
    return d.perform(0, {}, [](Wave &wave) {
      wave.block.arrive(wave, 0, wave.block.numWaves, /*wait=*/true);
    });
  default:
    return std::nullopt;
  }
}

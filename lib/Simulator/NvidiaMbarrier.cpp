//===- NvidiaMbarrier.cpp - mbarriers, and the copies that signal them ----===//
//
// A phase completes once all its arrivals have come and the bytes that it was
// told to expect have been copied. Whoever waits for it learns what the
// arriving waves knew, and that the phase's bulk copies have landed.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"
#include "TensorCopy.h"

#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace mla::sim;

namespace {
/// The inputs of every step here.
enum Input : uint8_t {
  Address,
  Amount,
  Predicate,
  Target,
  Source,
  Coordinates = Source + 2
};

using PerLane = std::function<void(Wave &, Mbarrier &, unsigned lane)>;

struct Operands {
  Row address, amount, predicate;
};
} // namespace

static Mbarrier *findMbarrier(Wave &wave, unsigned lane) {
  uint32_t address = wave.in(Address)[lane];
  auto found = wave.block.mbarriers.find(address);
  if (found != wave.block.mbarriers.end())
    return &found->second;
  wave.fail(formatv("no mbarrier has been initialised at byte {0}", address));
  return nullptr;
}

/// An mbarrier's word is written by init and inval and read by all else, so
/// using it too early or too late is a race like any other. It holds a mark, by
/// which a store over it shows.
static void touch(Wave &wave, Action action) {
  constexpr std::array<uint32_t, 4> mark = {0xffffffff, 0xffba221e};
  Transfer transfer(Space::Shared, wave.where(Predicate), 8, 8);
  transfer.data.fill(mark);
  wave.readAddresses(transfer, Address);
  wave.accessOwnShared(action, transfer);
  for (unsigned lane : LanesOf{transfer.lanes})
    if (transfer.data[lane] != mark && findMbarrier(wave, lane))
      return wave.fail(formatv("the mbarrier at byte {0} has been overwritten",
                               transfer.addresses[lane]));
}

static void completeIfDue(Mbarrier &mbarrier) {
  if (mbarrier.pending || mbarrier.pendingBytes)
    return;
  mbarrier.arrived.finish(mbarrier.agent, ++mbarrier.phase);
  mbarrier.completed = mbarrier.arrived;
  mbarrier.pending = mbarrier.expected;
  mbarrier.bytesUnclaimed += std::exchange(mbarrier.bytesOfPhase, 0);
}

static void arrive(Wave &wave, Mbarrier &mbarrier, uint32_t count) {
  mbarrier.pending -= count;
  if (mbarrier.pending < 0)
    return wave.fail(formatv("more than the {0} expected arrivals have come to "
                             "one phase of the mbarrier",
                             mbarrier.expected));
  completeIfDue(mbarrier);
}

static void noteCopy(Wave &wave, Mbarrier &mbarrier, uint64_t bytes) {
  mbarrier.bytesOfPhase += bytes;
  mbarrier.lastCopy = wave.step;
  mbarrier.lastCopyWave = wave.index;
  wave.block.mbarrierWaits.noteCopy();
}

/// Runs `body` for each lane. The result, if any, is the phase that it found.
static Rows forEachLane(Decoder &d, Operands operands, PerLane body,
                        RowRange more = {}) {
  return d.perform(
      d.numRows(d.current->getType()),
      chain(operands.address, operands.amount, operands.predicate, more),
      [body = std::move(body)](Wave &wave) {
        touch(wave, Action::Read);
        wave.finishAccesses();
        for (unsigned lane : LanesOf{wave.where(Predicate)}) {
          Mbarrier *mbarrier = findMbarrier(wave, lane);
          if (!mbarrier)
            return;
          for (unsigned i = 0; i < wave.numOuts(); ++i)
            wave.out(i)[lane] = i ? 0 : mbarrier->phase;
          body(wave, *mbarrier, lane);
        }
      });
}

static void initialise(Wave &wave, uint32_t address, uint32_t count) {
  Block &block = wave.block;
  if (!count || !isUInt<20>(count))
    return wave.fail(formatv("an mbarrier cannot expect {0} arrivals", count));
  auto [entry, isNew] = block.mbarriers.try_emplace(address);
  if (!isNew)
    return wave.fail(formatv("the mbarrier at byte {0} is initialised again "
                             "without having been invalidated",
                             address));
  if (block.mbarriers.size() > Agent::maxUnits)
    return wave.fail(
        formatv("the simulator tracks at most {0} mbarriers", Agent::maxUnits));
  Mbarrier &mbarrier = entry->second;
  mbarrier.agent = {Engine::Bulk, uint8_t(block.mbarriers.size() - 1)};
  mbarrier.expected = mbarrier.pending = count;
  if (block.spareMbarriers.empty())
    return;
  mbarrier.agent = block.spareMbarriers.back().agent;
  // The phase is also a clock, so it moves on to a fresh, even one.
  mbarrier.phase = alignTo(block.spareMbarriers.back().phase, 2);
  block.spareMbarriers.pop_back();
}

static Rows decodeInit(Decoder &d, Operands operands) {
  return d.perform(0, {operands.address, operands.amount, operands.predicate},
                   [](Wave &wave) {
                     touch(wave, Action::Write);
                     for (unsigned lane : LanesOf{wave.where(Predicate)})
                       initialise(wave, wave.in(Address)[lane],
                                  wave.in(Amount)[lane]);
                   });
}

static void invalidate(Wave &wave, Mbarrier &mbarrier, unsigned lane) {
  if (mbarrier.bytesOfPhase || mbarrier.bytesUnclaimed)
    return wave.fail("the mbarrier is invalidated, but an async copy that "
                     "signals it may be in flight");
  touch(wave, Action::Write);
  wave.block.spareMbarriers.push_back(std::move(mbarrier));
  wave.block.mbarriers.erase(wave.in(Address)[lane]);
}

static void arriveCounted(Wave &wave, Mbarrier &mbarrier, unsigned lane) {
  mbarrier.arrived.join(wave.clock);
  arrive(wave, mbarrier, wave.in(Amount)[lane]);
}

static void expectBytes(Wave &wave, Mbarrier &mbarrier, unsigned lane) {
  mbarrier.pendingBytes += wave.in(Amount)[lane];
}

static void arriveExpectingBytes(Wave &wave, Mbarrier &mbarrier,
                                 unsigned lane) {
  expectBytes(wave, mbarrier, lane);
  mbarrier.arrived.join(wave.clock);
  arrive(wave, mbarrier, 1);
}

/// The phase comes to cover the wave's cp.async copies so far. The amount is 1
/// for .noinc, and 0 for the form that adds the arrival that it makes.
static void arriveAfterCopies(Wave &wave, Mbarrier &mbarrier, unsigned lane) {
  mbarrier.arrived.finish(wave.agent(Engine::Copy), wave.copies.issued);
  noteCopy(wave, mbarrier, wave.retireCopies(wave.copies.issued));
  arrive(wave, mbarrier, wave.in(Amount)[lane]);
}

static void completeCopy(Wave &wave, Mbarrier &mbarrier, uint32_t bytes) {
  noteCopy(wave, mbarrier, bytes);
  mbarrier.pendingBytes -= bytes;
  completeIfDue(mbarrier);
}

static void copyBulk(Wave &wave, Mbarrier &mbarrier, unsigned lane) {
  uint32_t bytes = wave.in(Amount)[lane];
  if (bytes % 16)
    return wave.fail(
        formatv("a bulk copy's size {0} is not a multiple of 16", bytes));
  uint64_t source = Make_64(wave.in(Source + 1)[lane], wave.in(Source)[lane]);
  uint64_t target = wave.in(Target)[lane];
  for (uint64_t done = 0; done < bytes && !wave.block.error;
       done += 16 * uint64_t(maxLanes)) {
    unsigned chunks = std::min<uint64_t>((bytes - done) / 16, maxLanes);
    Transfer transfer(Space::Global, maskTrailingOnes<Mask>(chunks), 16, 16);
    auto pointAt = [&](uint64_t base) {
      for (uint64_t chunk = 0; chunk < chunks; ++chunk)
        transfer.addresses[chunk] = base + done + 16 * chunk;
    };
    pointAt(source);
    wave.access(Action::Read, transfer);
    pointAt(target);
    wave.accessShared(Action::Write, transfer, mbarrier.agent,
                      mbarrier.phase + 1);
  }
  completeCopy(wave, mbarrier, bytes);
}

/// The amount is the rank, and the source a tensor map.
static void copyTensor(Wave &wave, Mbarrier &mbarrier, unsigned lane) {
  SmallVector<int32_t> corner;
  for (unsigned i = 0; i < wave.in(Amount)[lane]; ++i)
    corner.push_back(int32_t(wave.in(Coordinates + i)[lane]));
  uint64_t map = Make_64(wave.in(Source + 1)[lane], wave.in(Source)[lane]);
  completeCopy(wave, mbarrier,
               copyBox(wave, map, corner, wave.in(Target)[lane], mbarrier));
}

static void acquire(Wave &wave, Mbarrier &mbarrier) {
  wave.clock.join(mbarrier.completed);
  if (!std::exchange(mbarrier.bytesUnclaimed, 0))
    return;
  uint64_t bytes = 0;
  for (const Mbarrier &other : make_second_range(wave.block.mbarriers))
    bytes += other.bytesOfPhase + other.bytesUnclaimed;
  wave.block.mbarrierWaits.bytesInFlight.push_back(bytes);
}

/// Waits for the phase with the amount's parity. A test only looks, and lets
/// the other waves run if the phase is not over.
static Rows decodeWait(Decoder &d, Operands operands, bool isTest) {
  return d.perform(d.numRows(d.current->getType()),
                   {operands.address, operands.amount, operands.predicate},
                   [isTest](Wave &wave) {
                     touch(wave, Action::Read);
                     const Mbarrier *acquired = nullptr;
                     for (unsigned lane : LanesOf{wave.active}) {
                       Mbarrier *mbarrier = findMbarrier(wave, lane);
                       if (!mbarrier)
                         return;
                       bool isOver =
                           (mbarrier->phase ^ wave.in(Amount)[lane]) & 1;
                       if (wave.numOuts())
                         wave.out(0)[lane] = isOver;
                       if (!isOver)
                         wave.status = isTest ? Wave::Status::Yielding
                                              : Wave::Status::Polling;
                       else if (std::exchange(acquired, mbarrier) != mbarrier)
                         acquire(wave, *mbarrier);
                     }
                   });
}

/// The forms that MLIR's NVVM dialect lowers to inline PTX.
static Decoded decodeAssembly(Decoder &d, CallInst &call) {
  std::string text = assemblyOf(call);
  if (call.arg_size() != 3)
    return std::nullopt;
  Operands operands{d.operand(0)[0], d.operand(1)[0], d.operand(2)[0]};
  if (text == "@$2mbarrier.init.shared.b64[$0],$1;")
    return decodeInit(d, operands);
  if (text == "@$2mbarrier.arrive.expect_tx.shared.b64_,[$0],$1;")
    return forEachLane(d, operands, arriveExpectingBytes);
  operands.predicate = d.constant(1);
  if (text == "{.reg.predP1;LAB_WAIT:"
              "mbarrier.try_wait.parity.shared.b64P1,[$0],$1,$2;"
              "@P1bra.uniDONE;bra.uniLAB_WAIT;DONE:}")
    return decodeWait(d, operands, /*isTest=*/false);
  return std::nullopt;
}

/// A rank of 0 means plain bytes.
static Rows decodeBulkCopy(Decoder &d, unsigned rank, bool isMulticast) {
  if (isMulticast)
    return d.reject("the simulator has no clusters to multicast to");
  Rows more = chain(d.operand(0)[0], d.operand(2));
  for (unsigned i = 0; i < rank; ++i)
    more.append(d.operand(3 + i));
  Row amount = rank ? d.constant(rank) : d.operand(3)[0];
  return forEachLane(d, {d.operand(1)[0], amount, d.constant(1)},
                     rank ? copyTensor : copyBulk, more);
}

Decoded mla::sim::decodeMbarrierOp(Decoder &d, CallInst &call) {
  using namespace Intrinsic;
  if (call.isInlineAsm())
    return decodeAssembly(d, call);
  auto with = [&](Row amount) {
    return Operands{d.operand(0)[0], amount, d.constant(1)};
  };
  auto given = [&] { return with(d.operand(1)[0]); };
  switch (call.getIntrinsicID()) {
  case nvvm_mbarrier_init:
  case nvvm_mbarrier_init_shared:
    return decodeInit(d, given());
  case nvvm_mbarrier_inval:
  case nvvm_mbarrier_inval_shared:
    return forEachLane(d, with(d.constant(0)), invalidate);
  case nvvm_mbarrier_arrive:
  case nvvm_mbarrier_arrive_shared:
    return forEachLane(d, with(d.constant(1)), arriveCounted);
  case nvvm_mbarrier_arrive_scope_cta_space_cta:
    return forEachLane(d, given(), arriveCounted);
  case nvvm_mbarrier_expect_tx_scope_cta_space_cta:
    return forEachLane(d, given(), expectBytes);
  case nvvm_mbarrier_arrive_expect_tx_scope_cta_space_cta:
    return forEachLane(d, given(), arriveExpectingBytes);
  case nvvm_cp_async_mbarrier_arrive:
  case nvvm_cp_async_mbarrier_arrive_shared:
    return forEachLane(d, with(d.constant(0)), arriveAfterCopies);
  case nvvm_cp_async_mbarrier_arrive_noinc:
  case nvvm_cp_async_mbarrier_arrive_noinc_shared:
    return forEachLane(d, with(d.constant(1)), arriveAfterCopies);
  case nvvm_cp_async_bulk_global_to_shared_cta:
    return decodeBulkCopy(d, 0, false);
  case nvvm_cp_async_bulk_global_to_shared_cluster:
    return decodeBulkCopy(d, 0, d.immediate(6));
  case nvvm_cp_async_bulk_tensor_g2s_cta_tile_2d:
  case nvvm_cp_async_bulk_tensor_g2s_cta_tile_3d:
  case nvvm_cp_async_bulk_tensor_g2s_cta_tile_4d:
  case nvvm_cp_async_bulk_tensor_g2s_cta_tile_5d:
    return decodeBulkCopy(d, call.arg_size() - 5, false);
  case nvvm_cp_async_bulk_tensor_g2s_tile_2d:
  case nvvm_cp_async_bulk_tensor_g2s_tile_3d:
  case nvvm_cp_async_bulk_tensor_g2s_tile_4d:
  case nvvm_cp_async_bulk_tensor_g2s_tile_5d:
    return decodeBulkCopy(d, call.arg_size() - 8,
                          d.immediate(call.arg_size() - 3));
  case nvvm_mbarrier_try_wait_parity_scope_cta_space_cta:
  case nvvm_mbarrier_try_wait_parity_tl_scope_cta_space_cta:
  case nvvm_mbarrier_try_wait_scope_cta_space_cta:
  case nvvm_mbarrier_try_wait_tl_scope_cta_space_cta:
    return decodeWait(d, given(), /*isTest=*/false);
  case nvvm_mbarrier_test_wait:
  case nvvm_mbarrier_test_wait_parity_scope_cta_space_cta:
  case nvvm_mbarrier_test_wait_scope_cta_space_cta:
  case nvvm_mbarrier_test_wait_shared:
    return decodeWait(d, given(), /*isTest=*/true);
  default:
    return std::nullopt;
  }
}

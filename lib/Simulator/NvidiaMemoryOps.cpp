//===- NvidiaMemoryOps.cpp - cp.async, matrix moves and barriers ----------===//

#include "Decoder.h"

#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/FormatVariadic.h"

#include <atomic>

using namespace llvm;
using namespace mla::sim;

/// Bytes beyond a lane's source size are filled with zeros and not read.
static Rows decodeAsyncCopy(Decoder &d, CallInst &call, unsigned bytes) {
  Row sourceBytes = call.arg_size() > 2 ? d.operand(2)[0] : d.constant(bytes);
  return d.perform(
      0, chain(d.operand(0)[0], sourceBytes, d.operand(1)),
      [bytes](Wave &wave) {
        Transfer transfer(Space::Global, wave.active, bytes, bytes);
        wave.readAddresses(transfer, 2);
        const uint32_t *sizes = wave.in(1);
        Mask partial = 0;
        for (unsigned lane : LanesOf{wave.active})
          partial |= Mask(sizes[lane] != bytes) << lane;
        transfer.lanes &= ~partial;
        wave.access(Action::Read, transfer);
        for (unsigned lane : LanesOf{partial}) {
          if (sizes[lane] > bytes)
            return wave.fail(formatv("lane {0}'s source size {1} exceeds the "
                                     "copy's {2} bytes",
                                     lane, sizes[lane], bytes));
          transfer.data[lane] = {};
          transfer.lanes = Mask(1) << lane;
          transfer.bytes = sizes[lane];
          if (transfer.bytes)
            wave.access(Action::Read, transfer);
        }
        transfer.space = Space::Shared;
        transfer.lanes = wave.active;
        transfer.bytes = bytes;
        wave.readAddresses(transfer, 0);
        wave.startCopy(transfer);
      });
}

/// Groups are kept for the whole warp, so its lanes must count them together.
static Rows decodeCopyGroups(Decoder &d, bool commit,
                             std::optional<uint64_t> keep) {
  return d.perform(0, {}, [=](Wave &wave) {
    wave.require(wave.live);
    if (commit)
      wave.copies.commit();
    if (keep)
      wave.waitForCopies(wave.copies.retireGroups(*keep));
  });
}

/// Copies 8 x 8 elements of 16 bits. In a register, lane l has elements
/// 2 * (l % 4) and the next of row l / 4, which is their order in memory.
template <bool Transposed>
static void copyMatrix(void *target, const void *source) {
  std::array<std::array<uint16_t, 8>, 8> from, to;
  std::memcpy(&from, source, sizeof(from));
  for (unsigned i = 0; i < 8; ++i)
    for (unsigned j = 0; j < 8; ++j)
      to[i][j] = Transposed ? from[j][i] : from[i][j];
  std::memcpy(target, &to, sizeof(to));
}

/// Lanes 8 * m to 8 * m + 7 give the rows of the matrix in register m.
template <bool IsStore, bool Transposed>
static void moveMatrices(Wave &wave, Space space, unsigned count) {
  if (!wave.requireAllLanes())
    return;
  Transfer transfer(space, maskTrailingOnes<Mask>(8 * count), 16, 16);
  wave.readAddresses(transfer, 0);
  if (!IsStore)
    wave.access(Action::Read, transfer);
  for (size_t m = 0; m < count; ++m) {
    if (IsStore)
      copyMatrix<Transposed>(&transfer.data[8 * m], wave.in(2 + m));
    else
      copyMatrix<Transposed>(wave.out(m), &transfer.data[8 * m]);
  }
  if (IsStore)
    wave.access(Action::Write, transfer);
}

template <bool IsStore>
static Rows decodeMatrixMove(Decoder &d, CallInst &call, bool transposed) {
  Rows ins = addressRows(d, call.getOperand(0));
  for (Value *value : drop_begin(call.args()))
    ins.append(d.rows(value));
  unsigned numOuts = d.numRows(call.getType());
  return d.perform(numOuts, ins,
                   [move = transposed ? moveMatrices<IsStore, true>
                                      : moveMatrices<IsStore, false>,
                    space = spaceOf(d, call.getOperand(0)->getType()),
                    count = IsStore ? call.arg_size() - 1 : numOuts](
                       Wave &wave) { move(wave, space, count); });
}

/// `operands` holds the barrier's number, and perhaps a count of threads.
static Rows decodeBarrier(Decoder &d, RowRange operands, bool wait,
                          std::optional<Row> vote = std::nullopt) {
  return d.perform(
      0, chain(vote.value_or(d.constant(0)), operands), [wait](Wave &wave) {
        uint32_t id = wave.uniform(1, "the barrier's number");
        uint32_t threads = wave.numIns() > 2
                               ? wave.uniform(2, "the barrier's thread count")
                               : 32 * wave.block.numWaves;
        if (id >= Block::numBarriers || !threads || threads % 32)
          return wave.fail(
              formatv("there is no barrier {0} for {1} threads", id, threads));
        wave.finishAccesses();
        wave.block.arrive(wave, id, threads / 32, wait, wave.where(0) != 0);
      });
}

Decoded mla::sim::decodeNvidiaMemoryOp(Decoder &d, CallInst &call) {
  using namespace Intrinsic;
  ID id = call.getIntrinsicID();
  StringRef name = id ? getBaseName(id) : "";
  if (name.starts_with("llvm.nvvm.ldmatrix.sync.aligned.m8n8."))
    return decodeMatrixMove<false>(d, call, name.contains("trans"));
  if (name.starts_with("llvm.nvvm.stmatrix.sync.aligned.m8n8."))
    return decodeMatrixMove<true>(d, call, name.contains("trans"));
  if (assemblyOf(call) == "movmatrix.sync.aligned.m8n8.trans.b16$0,$1;" &&
      call.arg_size() == 1)
    return d.result(d.perform(1, d.operandWords(0), [](Wave &wave) {
      if (wave.requireAllLanes())
        copyMatrix<true>(wave.out(0), wave.in(0));
    }));
  // There is no cache here for a policy to steer.
  if (assemblyOf(call) == "createpolicy.fractional.L2::evict_first.b64$0;")
    return Rows(2, d.constant(0));
  if (assemblyOf(call) ==
          "cp.async.cg.shared.global.L2::cache_hint[$0],[$1],16,$2,$3;" &&
      call.arg_size() == 4)
    return decodeAsyncCopy(d, call, 16);
  // MLIR lowers nvvm.barrier.arrive to inline PTX.
  if (assemblyOf(call) == "bar.arrive$0,$1;" && call.arg_size() == 2)
    return decodeBarrier(d, chain(d.operand(0), d.operand(1)), false);
  switch (id) {
  case nvvm_cp_async_ca_shared_global_4:
  case nvvm_cp_async_ca_shared_global_4_s:
    return decodeAsyncCopy(d, call, 4);
  case nvvm_cp_async_ca_shared_global_8:
  case nvvm_cp_async_ca_shared_global_8_s:
    return decodeAsyncCopy(d, call, 8);
  case nvvm_cp_async_ca_shared_global_16:
  case nvvm_cp_async_ca_shared_global_16_s:
  case nvvm_cp_async_cg_shared_global_16:
  case nvvm_cp_async_cg_shared_global_16_s:
    return decodeAsyncCopy(d, call, 16);
  case nvvm_cp_async_commit_group:
    return decodeCopyGroups(d, true, std::nullopt);
  case nvvm_cp_async_wait_group:
    return decodeCopyGroups(d, false, d.immediate(0));
  case nvvm_cp_async_wait_all:
    return decodeCopyGroups(d, true, 0);
  case nvvm_barrier_cta_sync_aligned_all:
  case nvvm_barrier_cta_sync_all:
    return decodeBarrier(d, d.operand(0), true);
  case nvvm_barrier_cta_red_or_aligned_all:
  case nvvm_barrier_cta_red_or_all:
  case nvvm_barrier_cta_red_or_aligned_count:
  case nvvm_barrier_cta_red_or_count:
    decodeBarrier(d,
                  call.arg_size() > 2 ? chain(d.operand(0), d.operand(1))
                                      : chain(d.operand(0)),
                  true, d.operand(call.arg_size() - 1)[0]);
    return d.perform(1, {},
                     [](Wave &wave) { wave.broadcast(0, wave.barrierVote); });
  case nvvm_barrier_cta_sync_aligned_count:
  case nvvm_barrier_cta_sync_count:
    return decodeBarrier(d, chain(d.operand(0), d.operand(1)), true);
  case nvvm_barrier_cta_arrive_aligned_count:
  case nvvm_barrier_cta_arrive_count:
    return decodeBarrier(d, chain(d.operand(0), d.operand(1)), false);
  case nvvm_membar_cta:
  case nvvm_membar_gl:
  case nvvm_membar_sys:
    return d.perform(0, {}, [](Wave &) {
      std::atomic_thread_fence(std::memory_order_seq_cst);
    });
  case nvvm_fence_proxy_async:
  case nvvm_fence_proxy_async_shared_cluster:
  case nvvm_fence_proxy_async_shared_cta:
    return d.perform(0, {}, [](Wave &wave) {
      wave.finishAccesses();
      wave.clock.fenceProxy();
    });
  case nvvm_fence_mbarrier_init_release_cluster:
  case nvvm_fence_proxy_async_global:
    return Rows();
  default:
    return std::nullopt;
  }
}

//===- NvidiaOps.cpp - NVIDIA's registers, warp collectives and maths -----===//

#include "Decoder.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/IntrinsicsNVPTX.h"

using namespace llvm;
using namespace mla::sim;

static Decoded decodeRegister(Decoder &d, Intrinsic::ID id) {
  using namespace Intrinsic;
  switch (id) {
  case nvvm_read_ptx_sreg_tid_x:
    return threadId(d);
  case nvvm_read_ptx_sreg_tid_y:
  case nvvm_read_ptx_sreg_tid_z:
    return Rows{d.constant(0)};
  case nvvm_read_ptx_sreg_ntid_x:
    return threadValue(
        d, [](const Wave &w, unsigned) { return w.block.launch.threads; });
  case nvvm_read_ptx_sreg_ntid_y:
  case nvvm_read_ptx_sreg_ntid_z:
    return Rows{d.constant(1)};
  case nvvm_read_ptx_sreg_ctaid_x:
  case nvvm_read_ptx_sreg_ctaid_y:
  case nvvm_read_ptx_sreg_ctaid_z:
    return blockId(d, id - nvvm_read_ptx_sreg_ctaid_x);
  case nvvm_read_ptx_sreg_nctaid_x:
  case nvvm_read_ptx_sreg_nctaid_y:
  case nvvm_read_ptx_sreg_nctaid_z:
    return d.compute(1, {}, [axis = id - nvvm_read_ptx_sreg_nctaid_x](Wave &w) {
      w.broadcast(0, w.block.launch.grid[axis]);
    });
  case nvvm_read_ptx_sreg_laneid:
    return threadValue(d, [](const Wave &, unsigned lane) { return lane; });
  case nvvm_read_ptx_sreg_warpid:
    return threadValue(d, [](const Wave &w, unsigned) { return w.index; });
  case nvvm_read_ptx_sreg_warpsize:
    return Rows{d.constant(32)};
  case nvvm_read_ptx_sreg_lanemask_lt:
    return threadValue(
        d, [](const Wave &, unsigned lane) { return (1u << lane) - 1; });
  case nvvm_read_ptx_sreg_dynamic_smem_size:
    return threadValue(d, [](const Wave &w, unsigned) {
      return w.block.launch.dynamicSharedBytes;
    });
  case nvvm_activemask:
    return threadValue(d,
                       [](const Wave &w, unsigned) { return Lo_32(w.active); });
  default:
    return std::nullopt;
  }
}

/// A warp collective, whose operand 0 names the members. `run` gets each active
/// lane and those members of its group that have not returned.
template <typename Run>
static Rows collective(Decoder &d, Run run) {
  Rows ins;
  for (Value *argument : cast<CallInst>(d.current)->args())
    ins.append(d.rows(argument));
  return d.perform(d.numRows(d.current->getType()), ins, [run](Wave &wave) {
    const uint32_t *masks = wave.in(0);
    for (unsigned lane : LanesOf{wave.active}) {
      Mask members = masks[lane] & wave.live;
      if (!(members >> lane & 1))
        return wave.fail("lane " + Twine(lane) + " is not in its member mask");
      if (members & ~wave.active && !wave.require(members))
        return;
      run(wave, lane, members);
    }
  });
}

namespace {
enum class Shuffle : uint8_t { Up, Down, Butterfly, Index };
} // namespace

static Rows decodeShuffle(Decoder &d, Shuffle mode) {
  return collective(d, [mode](Wave &wave, unsigned self, Mask members) {
    int lane = int(self), b = int(wave.in(2)[lane] & 31);
    int c = int(wave.in(3)[lane]), segment = c >> 8 & 31;
    int bound = (lane & segment) | (c & 31 & ~segment);
    int source = (lane & segment) | (b & ~segment);
    if (mode != Shuffle::Index)
      source = mode == Shuffle::Up     ? lane - b
               : mode == Shuffle::Down ? lane + b
                                       : lane ^ b;
    bool inRange = mode == Shuffle::Up ? source >= bound : source <= bound;
    source = inRange ? source : lane;
    // The value of a lane that takes no part is undefined.
    wave.out(0)[lane] = members >> source & 1 ? wave.in(1)[source] : ~0u;
    if (wave.numOuts() == 2)
      wave.out(1)[lane] = inRange;
  });
}

static Rows decodeVote(Decoder &d, uint32_t (*tally)(Mask yes, Mask members)) {
  return collective(d, [tally](Wave &wave, unsigned lane, Mask members) {
    wave.out(0)[lane] = tally(wave.where(1) & members, members);
  });
}

/// redux.sync alone has its member mask last.
static Rows decodeRedux(Decoder &d, uint32_t (*combine)(uint32_t, uint32_t)) {
  return d.perform(1, chain(d.operand(0), d.operand(1)), [combine](Wave &wave) {
    for (unsigned lane : LanesOf{wave.active}) {
      Mask members = wave.in(1)[lane] & wave.live;
      wave.require(members);
      uint32_t total = wave.in(0)[lane];
      for (unsigned other : LanesOf{members & ~(Mask(1) << lane)})
        total = combine(total, wave.in(0)[other]);
      wave.out(0)[lane] = total;
    }
  });
}

static Decoded decodeCollective(Decoder &d, Intrinsic::ID id) {
  using namespace Intrinsic;
  using Word = uint32_t;
  StringRef name = getBaseName(id);
  if (name.consume_front("llvm.nvvm.shfl.sync."))
    return decodeShuffle(d, StringSwitch<Shuffle>(name)
                                .StartsWith("up", Shuffle::Up)
                                .StartsWith("down", Shuffle::Down)
                                .StartsWith("bfly", Shuffle::Butterfly)
                                .Default(Shuffle::Index));
  switch (id) {
  case nvvm_bar_warp_sync:
    return collective(d, [](Wave &, unsigned, Mask) {});
  case nvvm_elect_sync:
    return collective(d, [](Wave &wave, unsigned lane, Mask members) {
      wave.out(0)[lane] = countr_zero(members);
      wave.out(1)[lane] = wave.out(0)[lane] == lane;
    });
  case nvvm_vote_all_sync:
    return decodeVote(d, [](Mask yes, Mask all) -> Word { return yes == all; });
  case nvvm_vote_any_sync:
    return decodeVote(d, [](Mask yes, Mask) -> Word { return yes != 0; });
  case nvvm_vote_uni_sync:
    return decodeVote(
        d, [](Mask yes, Mask all) -> Word { return !yes || yes == all; });
  case nvvm_vote_ballot_sync:
    return decodeVote(d, [](Mask yes, Mask) -> Word { return yes; });
  case nvvm_redux_sync_add:
    return decodeRedux(d, [](Word a, Word b) { return a + b; });
  case nvvm_redux_sync_and:
    return decodeRedux(d, [](Word a, Word b) { return a & b; });
  case nvvm_redux_sync_or:
    return decodeRedux(d, [](Word a, Word b) { return a | b; });
  case nvvm_redux_sync_xor:
    return decodeRedux(d, [](Word a, Word b) { return a ^ b; });
  case nvvm_redux_sync_umin:
    return decodeRedux(d, [](Word a, Word b) { return std::min(a, b); });
  case nvvm_redux_sync_umax:
    return decodeRedux(d, [](Word a, Word b) { return std::max(a, b); });
  case nvvm_redux_sync_min:
    return decodeRedux(d,
                       [](Word a, Word b) { return int(a) < int(b) ? a : b; });
  case nvvm_redux_sync_max:
    return decodeRedux(d,
                       [](Word a, Word b) { return int(a) < int(b) ? b : a; });
  default:
    return std::nullopt;
  }
}

/// prmt: each selector picks a byte, and its top bit spreads that byte's sign.
static uint32_t permuteBytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    unsigned selector = selectors >> 4 * i;
    uint32_t byte = Make_64(high, low) >> 8 * (selector & 7) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static Rows widenPair(Decoder &d, Format format) {
  return narrow(d, widen(d, d.repack(d.operand(0), 16, 8, 2), format),
                Format::F16);
}

/// Narrowing to 8 bits always saturates. The values are for the low byte first.
static Rows narrowPair(Decoder &d, RowRange values, Format format) {
  float largest = format == Format::E4M3 ? 448 : 57344;
  Rows clamped = d.map(
      [largest](float x) { return std::clamp(x, -largest, largest); }, values);
  return d.repack(narrow(d, clamped, format), 8, 16, 1);
}

static Decoded decodeConversion(Decoder &d, Intrinsic::ID id) {
  using namespace Intrinsic;
  // cvt puts its first operand in the upper half.
  auto pair = [&] { return chain(d.operand(1), d.operand(0)); };
  switch (id) {
  case nvvm_e4m3x2_to_f16x2_rn:
    return widenPair(d, Format::E4M3);
  case nvvm_e5m2x2_to_f16x2_rn:
    return widenPair(d, Format::E5M2);
  case nvvm_ff_to_e4m3x2_rn:
    return narrowPair(d, pair(), Format::E4M3);
  case nvvm_ff_to_e5m2x2_rn:
    return narrowPair(d, pair(), Format::E5M2);
  case nvvm_f16x2_to_e4m3x2_rn:
    return narrowPair(d, widen(d, d.operand(0), Format::F16), Format::E4M3);
  case nvvm_ff2bf16x2_rn:
  case nvvm_ff2f16x2_rn:
    return narrow(d, pair(), formatOf(d.current->getType()));
  case nvvm_ff2bf16x2_rz:
  case nvvm_ff2f16x2_rz:
    return d.map([format = formatOf(d.current->getType())](
                     float x) { return encodeTowardZero(format, x); },
                 pair());
  case nvvm_f2bf16_rn:
  case nvvm_f2f16_rn:
    return narrow(d, d.operand(0), formatOf(d.current->getType()));
  default:
    return std::nullopt;
  }
}

static Decoded decodeMaths(Decoder &d, CallInst &call) {
  using namespace Intrinsic;
  ID id = call.getIntrinsicID();
  bool flushes = getBaseName(id).contains(".ftz");
  switch (id) {
  case nvvm_ex2_approx:
  case nvvm_ex2_approx_ftz:
    return applyToFloats(d, ::exp2, flushes);
  case nvvm_lg2_approx_f:
  case nvvm_lg2_approx_ftz_f:
    return applyToFloats(d, ::log2, flushes);
  case nvvm_rcp_approx_ftz_f:
  case nvvm_rcp_rn_f:
  case nvvm_rcp_rn_ftz_f:
    return applyToFloats(d, [](double x) { return 1 / x; }, flushes);
  case nvvm_rsqrt_approx_f:
  case nvvm_rsqrt_approx_ftz_f:
    return applyToFloats(d, [](double x) { return 1 / std::sqrt(x); }, flushes);
  case nvvm_sqrt_approx_f:
  case nvvm_sqrt_approx_ftz_f:
  case nvvm_sqrt_f:
  case nvvm_sqrt_rn_f:
  case nvvm_sqrt_rn_ftz_f:
    return applyToFloats(d, ::sqrt, flushes);
  case nvvm_div_approx_f:
  case nvvm_div_approx_ftz_f:
  case nvvm_div_full:
  case nvvm_div_full_ftz:
  case nvvm_div_rn_f:
  case nvvm_div_rn_ftz_f:
    return d.map(
        [flushes](float a, float b) {
          return flushes ? flushDenormal(flushDenormal(a) / flushDenormal(b))
                         : a / b;
        },
        d.operand(0), d.operand(1));
  case nvvm_fma_rn_bf16:
  case nvvm_fma_rn_bf16x2:
  case nvvm_fma_rn_f16:
  case nvvm_fma_rn_f16x2:
  case nvvm_fma_rn_f:
    return fusedMultiplyAdd(d, call.getType());
  case nvvm_prmt:
    return d.map([](uint32_t a, uint32_t b,
                    uint32_t c) { return permuteBytes(a, b, c); },
                 d.operand(0), d.operand(1), d.operand(2));
  default:
    return decodeConversion(d, id);
  }
}

/// lop3, as inline PTX: bit 4 * a + 2 * b + c of the table is the result for
/// the bits a, b and c.
static Decoded decodeLogic(Decoder &d, CallInst &call) {
  std::string assembly = assemblyOf(call);
  StringRef text = assembly;
  uint8_t table = 0;
  if (!text.consume_front("lop3.b32$0,$1,$2,$3,") || !text.consume_back(";") ||
      text.getAsInteger(0, table) || call.arg_size() != 3)
    return std::nullopt;
  return d.result(d.map(
      [table](uint32_t a, uint32_t b, uint32_t c) {
        uint32_t result = 0;
        for (unsigned i = 0; i < 8; ++i)
          result |= -uint32_t(table >> i & 1) & (i & 4 ? a : ~a) &
                    (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
        return result;
      },
      d.operandWords(0), d.operandWords(1), d.operandWords(2)));
}

Decoded mla::sim::decodeNvidiaOp(Decoder &d, CallInst &call) {
  Intrinsic::ID id = call.getIntrinsicID();
  if (!id)
    return decodeLogic(d, call);
  if (id == Intrinsic::nvvm_nanosleep)
    return yield(d);
  // Hints, and the ordering of launches, which run one after another here.
  for (StringRef prefix :
       {"llvm.nvvm.griddepcontrol", "llvm.nvvm.prefetch",
        "llvm.nvvm.cp.async.bulk.prefetch", "llvm.nvvm.setmaxnreg"})
    if (Intrinsic::getBaseName(id).starts_with(prefix))
      return Rows();
  if (Decoded rows = decodeRegister(d, id))
    return rows;
  if (Decoded rows = decodeCollective(d, id))
    return rows;
  return decodeMaths(d, call);
}

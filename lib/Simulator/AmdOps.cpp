//===- AmdOps.cpp - AMD's ids, cross-lane moves, maths and conversions ----===//

#include "Decoder.h"

#include "llvm/IR/IntrinsicsAMDGPU.h"

using namespace llvm;
using namespace mla::sim;

void mla::sim::requireGfx950(Decoder &d) {
  if (d.chip.arch != Arch::Gfx950)
    d.reject(d.chip.name + " lacks this form of '" +
             cast<CallInst>(d.current)->getCalledOperand()->getName() +
             "', which needs gfx950");
}

Format mla::sim::formatOn(const Chip &chip, Format format) {
  if (chip.arch == Arch::Gfx942 && format == Format::E4M3)
    return Format::E4M3Fnuz;
  if (chip.arch == Arch::Gfx942 && format == Format::E5M2)
    return Format::E5M2Fnuz;
  return format;
}

static Rows laneId(Decoder &d) {
  return threadValue(d, [](const Wave &, unsigned lane) { return lane; });
}

/// Adds to operand 1 the bits of operand 0 that stand for lower lanes, where
/// bit 0 stands for lane `first`.
static Rows countLowerLanes(Decoder &d, unsigned first) {
  return d.map(
      [first](uint32_t bits, uint32_t base, uint32_t lane) -> uint32_t {
        return base + popcount(Mask(bits) << first &
                               maskTrailingOnes<Mask>(lane % 64));
      },
      d.operand(0), d.operand(1), laneId(d));
}

/// Gives all lanes operand 0 of the lane in `lane`, or of the first active one.
static Rows readLane(Decoder &d, RowRange lane) {
  Rows words = d.operandWords(0);
  return d.result(d.perform(words.size(), chain(words, lane), [](Wave &wave) {
    unsigned count = wave.numOuts();
    unsigned source = wave.numIns() > count
                          ? wave.uniform(count, "the lane to read") % 64
                          : wave.firstLane();
    for (unsigned i = 0; i < count; ++i)
      wave.broadcast(i, wave.in(i)[source]);
  }));
}

/// Each lane gets `value` of the lane `sources` names, or 0 if that is idle.
static Rows permuteLanes(Decoder &d, RowRange value, RowRange sources) {
  return d.compute(1, chain(value, sources), [](Wave &wave) {
    const uint32_t *values = wave.in(0), *lanes = wave.in(1);
    uint32_t *result = wave.out(0);
    for (unsigned lane = 0; lane < 64; ++lane) {
      unsigned source = lanes[lane] % 64;
      result[lane] = wave.active >> source & 1 ? values[source] : 0;
    }
  });
}

static unsigned permuteQuad(unsigned lane, unsigned pattern) {
  return (lane & ~3u) | (pattern >> 2 * (lane % 4) & 3);
}

static Rows decodeSwizzle(Decoder &d) {
  uint32_t pattern = d.immediate(1) & 0xffff;
  if (pattern >= 0xc000)
    return d.reject("the simulator knows only the quad and bit-mask swizzles");
  return permuteLanes(d, d.operand(0),
                      d.map(
                          [pattern](uint32_t lane) {
                            if (pattern & 0x8000)
                              return permuteQuad(lane, pattern);
                            uint32_t moved = ((lane & pattern) | pattern >> 5) ^
                                             pattern >> 10;
                            return (lane & 32) | (moved & 31);
                          },
                          laneId(d)));
}

static constexpr int noLane = -1;

/// The lane that `lane` reads under a DPP control, if the control exists.
static std::optional<int> dppSource(unsigned control, int lane) {
  int row = lane & ~15, place = lane & 15, n = int(control & 15);
  if (control <= 0xff)
    return permuteQuad(lane, control);
  if (control > 0x100 && control <= 0x10f)
    return place + n < 16 ? lane + n : noLane;
  if (control > 0x110 && control <= 0x11f)
    return place >= n ? lane - n : noLane;
  if (control > 0x120 && control <= 0x12f)
    return row | ((place - n) & 15);
  if (control >= 0x150 && control <= 0x15f)
    return row | n;
  switch (control) {
  case 0x130:
    return lane < 63 ? lane + 1 : noLane;
  case 0x134:
    return (lane + 1) & 63;
  case 0x138:
    return lane > 0 ? lane - 1 : noLane;
  case 0x13c:
    return (lane - 1) & 63;
  case 0x140:
    return lane ^ 15;
  case 0x141:
    return lane ^ 7;
  case 0x142:
    return row > 0 ? row - 1 : noLane;
  case 0x143:
    return lane >= 32 ? 31 : noLane;
  default:
    return std::nullopt;
  }
}

/// The operands from `first` are: value, control, row mask, bank mask, and
/// whether a missing source gives zero instead of `old`.
static Rows decodeDpp(Decoder &d, RowRange old, unsigned first) {
  std::array<int8_t, 64> sources;
  Mask enabled = 0;
  for (int lane = 0; lane < 64; ++lane) {
    std::optional<int> source = dppSource(d.immediate(first + 1), lane);
    if (!source)
      return d.reject("there is no such DPP control on " + d.chip.name);
    sources[lane] = int8_t(*source);
    enabled |= Mask(d.immediate(first + 2) >> lane / 16 &
                    d.immediate(first + 3) >> lane / 4 % 4 & 1)
               << lane;
  }
  auto run = [=, zeroes = d.immediate(first + 4) != 0](Wave &wave) {
    const uint32_t *kept = wave.in(0), *values = wave.in(1);
    uint32_t *result = wave.out(0);
    std::copy_n(kept, 64, result);
    for (unsigned lane : LanesOf{enabled}) {
      int8_t source = sources[lane];
      if (source != noLane && wave.active >> source & 1)
        result[lane] = values[source];
      else if (zeroes)
        result[lane] = 0;
    }
  };
  Rows result;
  for (auto [kept, value] : zip_equal(old, d.operandWords(first)))
    result.append(d.compute(1, {kept, value}, run));
  return d.result(result);
}

static Rows swapLanes(Decoder &d, unsigned distance) {
  requireGfx950(d);
  return d.perform(
      2, chain(d.operand(0), d.operand(1)), [distance](Wave &wave) {
        wave.requireAllLanes();
        for (unsigned low = 0; low < 64; low += 2 * distance) {
          unsigned high = low + distance;
          std::copy_n(wave.in(0) + low, distance, wave.out(0) + low);
          std::copy_n(wave.in(0) + high, distance, wave.out(1) + low);
          std::copy_n(wave.in(1) + low, distance, wave.out(0) + high);
          std::copy_n(wave.in(1) + high, distance, wave.out(1) + high);
        }
      });
}

static Rows decodeBallot(Decoder &d) {
  return d.result(d.compute(2, d.operand(0), [](Wave &wave) {
    Mask votes = wave.where(0);
    wave.broadcast(0, Lo_32(votes));
    wave.broadcast(1, Hi_32(votes));
  }));
}

/// v_perm_b32: selectors 0 to 7 pick a byte, 8 to 11 spread the sign of a half,
/// 12 gives zeros and the rest ones.
static uint32_t permuteBytes(uint32_t high, uint32_t low, uint32_t selectors) {
  uint64_t bytes = Make_64(high, low);
  uint32_t result = 0;
  for (unsigned shift = 0; shift < 32; shift += 8) {
    unsigned selector = selectors >> shift & 0xff;
    uint32_t byte = selector == 12 ? 0 : 0xff;
    if (selector < 8)
      byte = bytes >> 8 * selector & 0xff;
    else if (selector < 12)
      byte = (bytes >> (16 * (selector - 8) + 15) & 1) * 0xff;
    result |= byte << shift;
  }
  return result;
}

static Rows decodeMedian(Decoder &d, Type *type) {
  auto operand = [&](unsigned i) {
    return widen(d, d.operand(i), formatOf(type));
  };
  return narrow(d,
                d.map(
                    [](float a, float b, float c) {
                      float least = std::fmin(a, b);
                      if (std::isunordered(a, b) || std::isnan(c))
                        return std::fmin(least, c);
                      return std::fmax(least, std::fmin(std::fmax(a, b), c));
                    },
                    operand(0), operand(1), operand(2)),
                formatOf(type));
}

/// Widens the group of operand 0's elements that operand `selector` picks.
static Rows widenPart(Decoder &d, Format format, unsigned selector) {
  unsigned count = d.numElements(d.current->getType());
  unsigned total = 32 / bitsOf(format);
  Rows codes = d.repack(d.operand(0), 32, bitsOf(format), total);
  return widen(
      d, RowRange(codes).slice(d.immediate(selector) * count % total, count),
      formatOn(d.chip, format));
}

/// Only the exponent field of the scale counts.
static Rows widenScaled(Decoder &d, Format format) {
  requireGfx950(d);
  return narrow(d,
                d.map(
                    [](float value, uint32_t scale) {
                      return value * decodeE8M0(scale >> 23 & 0xff);
                    },
                    widenPart(d, format, 2), d.operand(1)),
                formatOf(d.current->getType()));
}

static Rows narrowPair(Decoder &d, Format format) {
  Rows bytes = d.repack(d.operand(2), 32, 8, 4);
  copy(narrow(d, chain(d.operand(0), d.operand(1)), formatOn(d.chip, format)),
       bytes.begin() + 2 * d.immediate(3));
  return d.repack(bytes, 8, 32, 1);
}

static Decoded decodeConversion(Decoder &d, Intrinsic::ID id) {
  using namespace Intrinsic;
  switch (id) {
  case amdgcn_cvt_f32_fp8:
  case amdgcn_cvt_pk_f32_fp8:
    return widenPart(d, Format::E4M3, 1);
  case amdgcn_cvt_f32_bf8:
  case amdgcn_cvt_pk_f32_bf8:
    return widenPart(d, Format::E5M2, 1);
  case amdgcn_cvt_pk_fp8_f32:
    return narrowPair(d, Format::E4M3);
  case amdgcn_cvt_pk_bf8_f32:
    return narrowPair(d, Format::E5M2);
  case amdgcn_cvt_scalef32_f32_fp8:
  case amdgcn_cvt_scalef32_pk_bf16_fp8:
  case amdgcn_cvt_scalef32_pk_f16_fp8:
  case amdgcn_cvt_scalef32_pk_f32_fp8:
    return widenScaled(d, Format::E4M3);
  case amdgcn_cvt_scalef32_f32_bf8:
  case amdgcn_cvt_scalef32_pk_bf16_bf8:
  case amdgcn_cvt_scalef32_pk_f16_bf8:
  case amdgcn_cvt_scalef32_pk_f32_bf8:
    return widenScaled(d, Format::E5M2);
  case amdgcn_cvt_scalef32_pk_bf16_fp4:
  case amdgcn_cvt_scalef32_pk_f16_fp4:
  case amdgcn_cvt_scalef32_pk_f32_fp4:
    return widenScaled(d, Format::E2M1);
  case amdgcn_cvt_pkrtz:
    return d.map([](float x) { return encodeTowardZero(Format::F16, x); },
                 chain(d.operand(0), d.operand(1)));
  default:
    return std::nullopt;
  }
}

static Decoded decodeMaths(Decoder &d, CallInst &call) {
  using namespace Intrinsic;
  auto approximate = [&](double (*function)(double)) {
    return applyToFloats(d, function, /*flushDenormals=*/true);
  };
  switch (call.getIntrinsicID()) {
  case amdgcn_exp2:
    return approximate(::exp2);
  case amdgcn_log:
    return approximate(::log2);
  case amdgcn_sqrt:
    return approximate(::sqrt);
  case amdgcn_rcp:
    return approximate([](double x) { return 1 / x; });
  case amdgcn_rsq:
    return approximate([](double x) { return 1 / std::sqrt(x); });
  case amdgcn_fmed3:
    return decodeMedian(d, call.getType());
  case amdgcn_perm:
    return d.map([](uint32_t a, uint32_t b,
                    uint32_t c) { return permuteBytes(a, b, c); },
                 d.operand(0), d.operand(1), d.operand(2));
  default:
    return decodeConversion(d, call.getIntrinsicID());
  }
}

Decoded mla::sim::decodeAmdOp(Decoder &d, CallInst &call) {
  using namespace Intrinsic;
  switch (ID id = call.getIntrinsicID()) {
  case amdgcn_workitem_id_x:
    return threadId(d);
  case amdgcn_workitem_id_y:
  case amdgcn_workitem_id_z:
    return Rows{d.constant(0)};
  case amdgcn_workgroup_id_x:
  case amdgcn_workgroup_id_y:
  case amdgcn_workgroup_id_z:
    return blockId(d, id - amdgcn_workgroup_id_x);
  case amdgcn_wavefrontsize:
    return Rows{d.constant(64)};
  case amdgcn_mbcnt_lo:
    return countLowerLanes(d, 0);
  case amdgcn_mbcnt_hi:
    return countLowerLanes(d, 32);
  case amdgcn_readfirstlane:
    return readLane(d, {});
  case amdgcn_readlane:
    return readLane(d, d.operand(1));
  case amdgcn_ballot:
    return decodeBallot(d);
  case amdgcn_ds_bpermute:
    return permuteLanes(
        d, d.operand(1),
        d.map([](uint32_t address) { return address / 4; }, d.operand(0)));
  case amdgcn_ds_swizzle:
    return decodeSwizzle(d);
  case amdgcn_update_dpp:
    return decodeDpp(d, d.operandWords(0), 1);
  case amdgcn_mov_dpp:
    return decodeDpp(d, d.words(PoisonValue::get(call.getType())), 0);
  case amdgcn_permlane16_swap:
    return swapLanes(d, 16);
  case amdgcn_permlane32_swap:
    return swapLanes(d, 32);
  case amdgcn_s_sleep:
    return yield(d);
  case amdgcn_iglp_opt:
  case amdgcn_s_nop:
  case amdgcn_s_setprio:
  case amdgcn_sched_barrier:
  case amdgcn_sched_group_barrier:
  case amdgcn_wave_barrier:
    return Rows();
  default:
    return decodeMaths(d, call);
  }
}

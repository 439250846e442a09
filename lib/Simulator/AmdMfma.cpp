//===- AmdMfma.cpp - AMD's matrix instructions ----------------------------===//
//
// For a shape M x M x K, lane l belongs to group g = l / M and holds
// E = K * M / 64 elements of A's row l % M and of B's column l % M.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"
#include "Matrix.h"

#include "llvm/IR/IntrinsicsAMDGPU.h"

using namespace llvm;
using namespace mla::sim;

namespace {
struct Shape {
  Intrinsic::ID id;
  unsigned m, k;
  Format a, b;
  bool needsGfx950 = false;
};

struct Operand {
  Unpacker unpack;
  unsigned firstInput, numWords;
  /// The scaled instructions lay out 8-bit data as two instructions of half K.
  bool isSplit;
  std::optional<unsigned> scaleInput = std::nullopt;
};
} // namespace

static const Shape *findShape(Intrinsic::ID id) {
  using namespace Intrinsic;
  using enum Format;
  static constexpr Shape shapes[] = {
      {amdgcn_mfma_f32_16x16x4f32, 16, 4, F32, F32},
      {amdgcn_mfma_f32_32x32x2f32, 32, 2, F32, F32},
      {amdgcn_mfma_f32_16x16x16f16, 16, 16, F16, F16},
      {amdgcn_mfma_f32_32x32x8f16, 32, 8, F16, F16},
      {amdgcn_mfma_f32_16x16x16bf16_1k, 16, 16, BF16, BF16},
      {amdgcn_mfma_f32_32x32x8bf16_1k, 32, 8, BF16, BF16},
      {amdgcn_mfma_f32_16x16x32_fp8_fp8, 16, 32, E4M3, E4M3},
      {amdgcn_mfma_f32_16x16x32_fp8_bf8, 16, 32, E4M3, E5M2},
      {amdgcn_mfma_f32_16x16x32_bf8_fp8, 16, 32, E5M2, E4M3},
      {amdgcn_mfma_f32_16x16x32_bf8_bf8, 16, 32, E5M2, E5M2},
      {amdgcn_mfma_f32_32x32x16_fp8_fp8, 32, 16, E4M3, E4M3},
      {amdgcn_mfma_f32_32x32x16_fp8_bf8, 32, 16, E4M3, E5M2},
      {amdgcn_mfma_f32_32x32x16_bf8_fp8, 32, 16, E5M2, E4M3},
      {amdgcn_mfma_f32_32x32x16_bf8_bf8, 32, 16, E5M2, E5M2},
      {amdgcn_mfma_f32_16x16x32_f16, 16, 32, F16, F16, true},
      {amdgcn_mfma_f32_32x32x16_f16, 32, 16, F16, F16, true},
      {amdgcn_mfma_f32_16x16x32_bf16, 16, 32, BF16, BF16, true},
      {amdgcn_mfma_f32_32x32x16_bf16, 32, 16, BF16, BF16, true}};
  const Shape *shape =
      find_if(shapes, [&](const Shape &entry) { return entry.id == id; });
  return shape == std::end(shapes) ? nullptr : shape;
}

/// Fills to[k][i] from the lanes that hold row or column i.
template <unsigned M>
static void readOperand(const Wave &wave, const Operand &operand, unsigned k,
                        float *to) {
  constexpr unsigned groups = 64 / M;
  unsigned perLane = k / groups, bits = operand.unpack.bits;
  unsigned run = operand.isSplit ? perLane / 2 : perLane;
  for (unsigned e = 0; e < perLane; ++e) {
    const uint32_t *words = wave.in(operand.firstInput + e * bits / 32);
    unsigned shift = e * bits % 32;
    std::array<uint32_t, 64> joined;
    if (shift + bits > 32) {
      const uint32_t *next = wave.in(operand.firstInput + e * bits / 32 + 1);
      for (unsigned lane = 0; lane < 64; ++lane)
        joined[lane] = Make_64(next[lane], words[lane]) >> shift;
      words = joined.data();
      shift = 0;
    }
    size_t firstK = e < run ? e : k / 2 + e - run;
    for (size_t g = 0; g < groups; ++g)
      operand.unpack(words + g * M, shift, M, to + (firstK + g * run) * M);
  }
  if (!operand.scaleInput)
    return;
  // Lane i + M * b scales the 32 elements of row or column i from k = 32 * b.
  const uint32_t *scales = wave.in(*operand.scaleInput);
  for (unsigned p = 0; p < k; ++p)
    for (unsigned i = 0; i < M; ++i)
      to[p * M + i] *= decodeE8M0(scales[p / 32 * M + i]);
}

template <unsigned M>
static void runMfma(Wave &wave, unsigned k, const Operand &a,
                    const Operand &b) {
  if (!wave.requireAllLanes())
    return;
  std::array<float, 16 * 128> left, right;
  std::array<float, size_t(M) * M> sums;
  readOperand<M>(wave, a, k, left.data());
  readOperand<M>(wave, b, k, right.data());
  auto forEachRow = [&](auto visit) {
    for (unsigned r = 0; r < M * M / 64; ++r)
      for (size_t g = 0; g < 64 / M; ++g)
        visit(r, g * M, &sums[(8 * (r / 4) + 4 * g + r % 4) * M]);
  };
  forEachRow([&](unsigned r, size_t lane, float *row) {
    std::memcpy(row, wave.in(r) + lane, M * sizeof(float));
  });
  multiplyAdd(M, M, k, left.data(), right.data(), sums.data());
  forEachRow([&](unsigned r, size_t lane, float *row) {
    std::memcpy(wave.out(r) + lane, row, M * sizeof(float));
  });
}

/// `scales` holds a row for A and one for B, or nothing.
static Rows emitMfma(Decoder &d, const Shape &shape, RowRange scales) {
  Rows ins = d.operand(2);
  unsigned numSums = ins.size();
  auto addOperand = [&](unsigned i, Format format) {
    Unpacker unpack(format);
    Operand operand{unpack, unsigned(ins.size()),
                    shape.k * shape.m / 64 * unpack.bits / 32,
                    shape.k == 128 && unpack.bits == 8};
    Rows words = d.operandWords(i);
    if (words.size() < operand.numWords)
      d.reject("an operand is too short for its format");
    ins.append(words);
    if (!scales.empty()) {
      operand.scaleInput = ins.size();
      ins.push_back(scales[i]);
    }
    return operand;
  };
  Operand a = addOperand(0, shape.a), b = addOperand(1, shape.b);
  return d.perform(
      numSums, ins,
      [a, b, k = shape.k, run = shape.m == 16 ? runMfma<16> : runMfma<32>](
          Wave &wave) { run(wave, k, a, b); });
}

static Rows decodeScaled(Decoder &d, CallInst &call) {
  using enum Format;
  static constexpr Format formats[] = {E4M3, E5M2, E2M3, E3M2, E2M1};
  requireGfx950(d);
  uint64_t a = d.immediate(3), b = d.immediate(4);
  if (std::max(a, b) >= std::size(formats))
    return d.reject("cbsz and blgp must name a format from 0 to 4");
  // With both scales the constant 0, LLVM emits the unscaled instruction.
  auto isZero = [&](unsigned i) {
    auto *known = dyn_cast<ConstantInt>(call.getOperand(i));
    return known && known->isZero();
  };
  Rows scales;
  if (!isZero(6) || !isZero(8))
    for (unsigned i : {5, 7})
      scales.push_back(
          d.repack(d.operand(i + 1), 32, 8, 4)[d.immediate(i) & 3]);
  return emitMfma(d, {call.getIntrinsicID(), 16, 128, formats[a], formats[b]},
                  scales);
}

Decoded mla::sim::decodeMfma(Decoder &d, CallInst &call) {
  if (call.getIntrinsicID() ==
      Intrinsic::amdgcn_mfma_scale_f32_16x16x128_f8f6f4)
    return decodeScaled(d, call);
  const Shape *found = findShape(call.getIntrinsicID());
  if (!found)
    return std::nullopt;
  if (found->needsGfx950)
    requireGfx950(d);
  if (d.immediate(3) || d.immediate(4) || d.immediate(5))
    return d.reject("the simulator knows only cbsz = abid = blgp = 0");
  Shape shape = *found;
  shape.a = formatOn(d.chip, shape.a);
  shape.b = formatOn(d.chip, shape.b);
  return emitMfma(d, shape, {});
}

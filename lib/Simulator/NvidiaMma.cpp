//===- NvidiaMma.cpp - NVIDIA's mma.sync and wgmma ------------------------===//
//
// Both give a warp 16 rows of A and of the sums, in the same fragments. With
// g = lane / 4, t = lane % 4 and E elements in a register:
//   A's register r holds row g + 8 * (r % 2), from k = E * (t + 4 * (r / 2));
//   B's register r holds column g, from k = E * (t + 4 * r);
//   sum r is at row g + 8 * (r / 2 % 2), column 8 * (r / 4) + 2 * t + r % 2.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"
#include "Matrix.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/Regex.h"

using namespace llvm;
using namespace mla::sim;

/// Fills to[k][i] for 8 * `Halves` rows or columns from `count` registers.
template <unsigned Halves>
static void readFragment(const Wave &wave, unsigned first, unsigned count,
                         const Unpacker &unpack, float *to) {
  size_t perWord = 32 / unpack.bits, pitch = 8 * size_t(Halves);
  for (size_t r = 0; r < count; ++r) {
    const uint32_t *lanes = wave.in(first + r);
    std::array<std::array<uint32_t, 8>, 4> words;
    for (unsigned t = 0; t < 4; ++t)
      for (unsigned g = 0; g < 8; ++g)
        words[t][g] = lanes[4 * g + t];
    for (size_t e = 0; e < perWord; ++e) {
      for (size_t t = 0; t < 4; ++t) {
        size_t k = perWord * (t + 4 * (r / Halves)) + e;
        unpack(words[t].data(), e * unpack.bits, 8,
               to + k * pitch + 8 * (r % Halves));
      }
    }
  }
}

static constexpr size_t maxColumns = 256;

/// Adds the product to the sums in the first inputs, or to zeros.
static void accumulate(Wave &wave, unsigned k, const float *a, const float *b,
                       bool keepsSums) {
  size_t n = 2 * size_t(wave.numOuts());
  std::array<float, 16 * maxColumns> sums;
  // Registers r and r + 1 interleave into eight rows of eight columns.
  auto forEachPair = [&](auto visit) {
    for (size_t r = 0; r < wave.numOuts(); r += 2)
      visit(r, &sums[8 * (r / 2 % 2) * n + 8 * (r / 4)]);
  };
  forEachPair([&](size_t r, float *__restrict tile) {
    const uint32_t *even = wave.in(r), *odd = wave.in(r + 1);
    for (size_t g = 0; g < 8; ++g) {
      for (size_t t = 0; t < 4; ++t) {
        tile[g * n + 2 * t] = asFloat(even[4 * g + t]);
        tile[g * n + 2 * t + 1] = asFloat(odd[4 * g + t]);
      }
    }
  });
  if (!keepsSums)
    std::fill_n(sums.begin(), 16 * n, 0.0f);
  multiplyAdd(16, n, k, a, b, sums.data());
  forEachPair([&](size_t r, const float *__restrict tile) {
    std::array<uint32_t, 32> even, odd;
    for (size_t g = 0; g < 8; ++g) {
      for (size_t t = 0; t < 4; ++t) {
        even[4 * g + t] = asBits(tile[g * n + 2 * t]);
        odd[4 * g + t] = asBits(tile[g * n + 2 * t + 1]);
      }
    }
    copy(even, wave.out(r));
    copy(odd, wave.out(r + 1));
  });
}

/// The operands are A's registers, half as many of B's, and four sums.
static Rows emitMma(Decoder &d, CallInst &call, Format a, Format b) {
  unsigned numFactors = call.arg_size() - 4, numB = numFactors / 3;
  Rows ins;
  for (unsigned i = 0; i < call.arg_size(); ++i)
    ins.append(d.operandWords((i + numFactors) % call.arg_size()));
  return d.perform(
      4, ins, [numB, a = Unpacker(a), b = Unpacker(b)](Wave &wave) {
        if (!wave.requireAllLanes())
          return;
        std::array<float, 32 * 16> left, right;
        readFragment<2>(wave, 4, 2 * numB, a, left.data());
        readFragment<1>(wave, 4 + 2 * numB, numB, b, right.data());
        accumulate(wave, numB * 128 / b.bits, left.data(), right.data(), true);
      });
}

Decoded mla::sim::decodeMma(Decoder &d, CallInst &call) {
  using namespace Intrinsic;
  using enum Format;
  switch (call.getIntrinsicID()) {
  case nvvm_mma_m16n8k8_row_col_bf16:
  case nvvm_mma_m16n8k16_row_col_bf16:
    return emitMma(d, call, BF16, BF16);
  case nvvm_mma_m16n8k8_row_col_f32_f32:
  case nvvm_mma_m16n8k16_row_col_f32_f32:
    return emitMma(d, call, F16, F16);
  case nvvm_mma_m16n8k32_row_col_f32_e4m3_e4m3_f32:
    return emitMma(d, call, E4M3, E4M3);
  case nvvm_mma_m16n8k32_row_col_f32_e4m3_e5m2_f32:
    return emitMma(d, call, E4M3, E5M2);
  case nvvm_mma_m16n8k32_row_col_f32_e5m2_e4m3_f32:
    return emitMma(d, call, E5M2, E4M3);
  case nvvm_mma_m16n8k32_row_col_f32_e5m2_e5m2_f32:
    return emitMma(d, call, E5M2, E5M2);
  default:
    return std::nullopt;
  }
}

namespace {
/// A wgmma's view of a matrix in shared memory, as 16-byte chunks.
struct Descriptor {
  uint32_t start, leading, stride, baseOffset;
  /// The chunks in a row of the swizzle pattern: 1 for none, else 2, 4 or 8.
  uint32_t width;

  Descriptor(uint32_t low, uint32_t high)
      : start((low & 0x3fff) << 4), leading((low >> 16 & 0x3fff) << 4),
        stride((high & 0x3fff) << 4), baseOffset(high >> 17 & 7),
        width(high >> 30 ? 16 >> (high >> 30) : 1) {}

  /// Chunk number `chunk` along k of row or column `i`.
  uint32_t alongK(unsigned i, unsigned chunk) const {
    return swizzle(i / 8 * stride + i % 8 * 16 * width +
                   chunk * (width == 1 ? leading : 16));
  }
  /// Chunk number `chunk` along m or n, for one `k`.
  uint32_t acrossK(unsigned k, unsigned chunk) const {
    if (width == 1)
      return swizzle(k / 8 * leading + k % 8 * 16 + chunk * stride);
    return swizzle(k / 8 * stride + k % 8 * 16 * width +
                   chunk / width * leading + chunk % width * 16);
  }
  uint32_t swizzle(uint32_t offset) const {
    uint32_t address = start + offset;
    return address ^ ((address / 128 - baseOffset) % width) << 4;
  }
};

struct Factor {
  Unpacker unpack;
  unsigned firstInput;
  bool inRegisters, transposed;
};
} // namespace

/// Fills to[k][i] with `count` rows or columns from number `first`. Each of
/// them has 32 bytes along k.
static void readShared(Wave &wave, const Factor &factor, unsigned first,
                       size_t count, float *to) {
  Descriptor descriptor(wave.uniform(factor.firstInput, "a descriptor"),
                        wave.uniform(factor.firstInput + 1, "a descriptor"));
  size_t bits = factor.unpack.bits, perWord = 32 / bits;
  // One transfer takes 8 rows or columns, as 16 chunks.
  Transfer transfer(Space::Shared, 0xffff, 16, 16);
  for (unsigned i = 0; i < count; i += 8, to += 8) {
    for (unsigned chunk = 0; chunk < 16; ++chunk)
      transfer.addresses[chunk] =
          factor.transposed
              ? descriptor.acrossK(chunk, (first + i) / 8)
              : descriptor.alongK(first + i + chunk % 8, chunk / 8);
    wave.accessShared(Action::Read, transfer, wave.agent(Engine::Wgmma),
                      wave.wgmmas.issued);
    std::array<uint32_t, 8> words;
    for (size_t k = 0; k < 8 * perWord; ++k) {
      size_t word = k / perWord;
      for (size_t j = 0; j < 8; ++j)
        words[j] = factor.transposed
                       ? transfer.data[k][j / 2] >> 16 * (j % 2)
                       : transfer.data[word / 4 * 8 + j][word % 4];
      factor.unpack(words.data(), factor.transposed ? 0 : k % perWord * bits, 8,
                    to + k * count);
    }
  }
}

static bool requireWarpgroup(Wave &wave) {
  if ((wave.index | 3) * 32 + 32 > wave.block.launch.threads)
    wave.fail("wgmma needs a whole warpgroup of 128 threads");
  return wave.requireAllLanes();
}

/// The inputs are the sums, both factors, and whether the sums are kept.
static void runWgmma(Wave &wave, const Factor &a, const Factor &b,
                     bool negates) {
  if (!wave.hasWgmmaFence)
    wave.fail("no wgmma.fence precedes the first wgmma.mma_async");
  if (!requireWarpgroup(wave))
    return;
  ++wave.wgmmas.issued;
  unsigned k = 256 / a.unpack.bits;
  std::array<float, 32 * 16> left;
  std::array<float, 32 * maxColumns> right;
  if (a.inRegisters)
    readFragment<2>(wave, a.firstInput, 4, a.unpack, left.data());
  else
    readShared(wave, a, 16 * (wave.index % 4), 16, left.data());
  readShared(wave, b, 0, 2 * size_t(wave.numOuts()), right.data());
  if (negates)
    for (unsigned i = 0; i < 16 * k; ++i)
      left[i] = -left[i];
  accumulate(wave, k, left.data(), right.data(),
             wave.uniform(wave.numIns() - 1, "scale-d"));
}

/// The value behind each item of a list such as "$3,$4,1".
static SmallVector<Value *> resolveOperands(CallInst &call, StringRef list) {
  auto constraints =
      cast<InlineAsm>(call.getCalledOperand())->ParseConstraints();
  unsigned numOutputs = count_if(constraints, [](const auto &entry) {
    return entry.Type == InlineAsm::isOutput;
  });
  SmallVector<Value *> values;
  for (StringRef item : split(list, ',')) {
    bool isOperand = item.consume_front("$");
    int number = 0;
    Value *value = nullptr;
    if (!to_integer(item, number))
      return {};
    if (!isOperand)
      value =
          ConstantInt::getSigned(Type::getInt32Ty(call.getContext()), number);
    else if (unsigned(number) < numOutputs)
      number = constraints[number].MatchingInput;
    if (isOperand && unsigned(number) - numOutputs < call.arg_size())
      value = call.getArgOperand(number - numOutputs);
    if (!value)
      return {};
    values.push_back(value);
  }
  return values;
}

static Format parseFormat(StringRef name) {
  return StringSwitch<Format>(name)
      .Case("bf16", Format::BF16)
      .Case("f16", Format::F16)
      .Case("e4m3", Format::E4M3)
      .Default(Format::E5M2);
}

/// LLVM has no intrinsic for wgmma.mma_async, so it arrives as inline PTX.
static Decoded decodeMultiply(Decoder &d, CallInst &call, StringRef text) {
  static const Regex form(
      R"(^\{\.reg\.predp;setp\.ne\.b32p,([^,]+),0;)"
      R"(wgmma\.mma_async\.sync\.aligned\.m64n([0-9]+)k(16|32))"
      R"(\.f32\.(bf16|f16|e4m3|e5m2)\.(bf16|f16|e4m3|e5m2))"
      R"(\{([^}]*)\},(\{[^}]*\}|[^,]+),([^,]+),p,([^;]*);\}$)");
  enum : uint8_t { Keep = 1, N, K, TypeA, TypeB, Sums, A, B, Options };
  SmallVector<StringRef, 10> parts;
  if (!form.match(text, &parts))
    return std::nullopt;

  Rows ins;
  bool isValid = true;
  auto add = [&](StringRef list, size_t numWords) {
    size_t first = ins.size();
    for (Value *value : resolveOperands(call, list))
      ins.append(d.words(value));
    isValid &= ins.size() - first == numWords;
    return unsigned(first);
  };
  unsigned n = 0;
  to_integer(parts[N], n);
  add(parts[Sums], n / 2);
  bool inRegisters = parts[A].starts_with("{");
  Factor a{Unpacker(parseFormat(parts[TypeA])),
           add(parts[A].trim("{}"), inRegisters ? 4 : 2), inRegisters, false};
  Factor b{Unpacker(parseFormat(parts[TypeB])), add(parts[B], 2), false, false};
  add(parts[Keep], 1);

  // The signs of A and B, then whether each 16-bit descriptor is MN-major.
  SmallVector<int64_t> options;
  for (Value *value : resolveOperands(call, parts[Options]))
    if (auto *known = dyn_cast<ConstantInt>(value))
      options.push_back(known->getSExtValue());
  bool isWide = parts[K] == "16";
  if (!isValid || !n || n % 8 || n > maxColumns ||
      d.numRows(call.getType()) != n / 2 ||
      (isWide && parts[TypeA] != parts[TypeB]) ||
      a.unpack.bits != (isWide ? 16 : 8) || b.unpack.bits != a.unpack.bits ||
      options.size() != (isWide ? 4u - inRegisters : 2u))
    return d.reject("the operands of wgmma.mma_async do not fit its shape");
  a.transposed = isWide && !inRegisters && options[2];
  b.transposed = isWide && options.back();
  Rows sums = d.perform(n / 2, ins,
                        [a, b, negates = options[0] != options[1]](Wave &wave) {
                          runWgmma(wave, a, b, negates);
                        });
  d.markAwaited(sums);
  return sums;
}

Decoded mla::sim::decodeWgmma(Decoder &d, CallInst &call) {
  switch (call.getIntrinsicID()) {
  case Intrinsic::nvvm_wgmma_fence_sync_aligned:
    return d.perform(
        0, {}, [](Wave &wave) { wave.hasWgmmaFence = requireWarpgroup(wave); });
  case Intrinsic::nvvm_wgmma_commit_group_sync_aligned:
    return d.perform(0, {}, [](Wave &wave) {
      requireWarpgroup(wave);
      wave.wgmmas.commit();
    });
  case Intrinsic::nvvm_wgmma_wait_group_sync_aligned:
    return d.perform(0, {}, [keep = d.immediate(0)](Wave &wave) {
      requireWarpgroup(wave);
      wave.clock.finish(wave.agent(Engine::Wgmma),
                        wave.wgmmas.retireGroups(keep));
    });
  default:
    return decodeMultiply(d, call, assemblyOf(call));
  }
}

//===- SimulatorMatrixTest.cpp - Lane maps of the matrix instructions -----===//
//
// Each test deals small random integers to the lanes as the vendor's manual
// says, so the product is exact.
//
//===----------------------------------------------------------------------===//

#include "SimulatorHarness.h"

#include "llvm/ADT/APFloat.h"

using namespace llvm;
using namespace mla::sim::test;

namespace {
using Position = std::pair<unsigned, unsigned>;
using LaneMap = function_ref<Position(unsigned lane, unsigned element)>;

/// A is stored as [m][k] and B as [n][k].
struct Matrix {
  Matrix(unsigned rows, unsigned columns, unsigned seed)
      : columns(columns), values(rows * columns) {
    std::mt19937 random(seed);
    for (float &value : values)
      value = float(random() % 9) - 4;
  }
  float &operator[](Position at) {
    return values[at.first * columns + at.second];
  }

  unsigned columns;
  std::vector<float> values;
};

/// A thread's input holds A at byte 0, B at 32, scales at 64 and the sums at
/// 128.
struct Product : Harness {
  Product(const char *chip, unsigned m, unsigned n, unsigned k,
          unsigned waves = 1)
      : Harness(chip, waves), a(m, k, 1), b(n, k, 2), c(m, n, 3) {
    pitch = 384;
  }

  void put(size_t bit, const fltSemantics &format, float value) {
    APFloat number(value);
    bool inexact = false;
    number.convert(format, RoundingMode::NearestTiesToEven, &inexact);
    setBits(bit, APFloat::getSizeInBits(format),
            number.bitcastToAPInt().getZExtValue());
  }

  void deal(Matrix &matrix, size_t byte, const fltSemantics &format,
            LaneMap map) {
    for (unsigned l = 0; l < threads; ++l)
      for (unsigned e = 0; e < matrix.values.size() / threads; ++e)
        put(8 * (l * pitch + byte) + e * APFloat::getSizeInBits(format), format,
            matrix[map(l, e)]);
  }

  void check(const Twine &body, LaneMap sums) {
    deal(c, 128, APFloat::IEEEsingle(), sums);
    SCOPED_TRACE(body.str());
    ASSERT_EQ(run((R"(
      %pb = getelementptr i8, ptr addrspace(1) %src, i32 32
      %ps = getelementptr i8, ptr addrspace(1) %src, i32 64
      %pc = getelementptr i8, ptr addrspace(1) %src, i32 128
      )" + body)
                      .str()),
              "");
    for (unsigned l = 0; l < threads; ++l) {
      for (unsigned r = 0; r < c.values.size() / threads; ++r) {
        auto [i, j] = sums(l, r);
        float expected = c[{i, j}];
        for (unsigned k = 0; k < a.columns; ++k)
          expected += a[{i, k}] * b[{j, k}];
        ASSERT_EQ(outFloat(l * pitch / 4 + r), expected) << l << ", " << r;
      }
    }
  }

  Matrix a, b, c;
};
} // namespace

static std::string mfmaBody(StringRef name, StringRef type, unsigned m,
                            StringRef options) {
  std::string text = R"(
    %a = load TYPE, ptr addrspace(1) %src
    %b = load TYPE, ptr addrspace(1) %pb
    %s = load i32, ptr addrspace(1) %ps
    %c = load SUMS, ptr addrspace(1) %pc
    %d = call SUMS @llvm.amdgcn.mfma.NAME(TYPE %a, TYPE %b, SUMS %c, OPTIONS)
    store SUMS %d, ptr addrspace(1) %dst)";
  text = with(text, "SUMS", m == 16 ? "<4 x float>" : "<16 x float>");
  return with(with(with(text, "TYPE", type), "NAME", name), "OPTIONS", options);
}

static Position sums16(unsigned l, unsigned r) {
  return {l / 16 * 4 + r, l % 16};
}

static Position sums32(unsigned l, unsigned r) {
  return {r / 4 * 8 + l / 32 * 4 + r % 4, l % 32};
}

TEST(SimulatorMatrix, Mfma) {
  struct Case {
    const char *chip, *name, *type;
    unsigned m, k;
    const fltSemantics &format;
  };
  const fltSemantics &bf16 = APFloat::BFloat(), &f16 = APFloat::IEEEhalf();
  const fltSemantics &fnuz = APFloat::Float8E4M3FNUZ();
  for (const Case &c : std::initializer_list<Case>{
           {"gfx942", "f32.16x16x4f32", "float", 16, 4, APFloat::IEEEsingle()},
           {"gfx942", "f32.16x16x16bf16.1k", "<4 x i16>", 16, 16, bf16},
           {"gfx942", "f32.32x32x8bf16.1k", "<4 x i16>", 32, 8, bf16},
           {"gfx942", "f32.16x16x16f16", "<4 x half>", 16, 16, f16},
           {"gfx942", "f32.32x32x8f16", "<4 x half>", 32, 8, f16},
           {"gfx942", "f32.16x16x32.fp8.fp8", "i64", 16, 32, fnuz},
           {"gfx942", "f32.32x32x16.fp8.fp8", "i64", 32, 16, fnuz},
           {"gfx950", "f32.16x16x32.fp8.fp8", "i64", 16, 32,
            APFloat::Float8E4M3FN()},
           {"gfx950", "f32.16x16x32.bf16", "<8 x bfloat>", 16, 32, bf16},
           {"gfx950", "f32.16x16x32.f16", "<8 x half>", 16, 32, f16},
           {"gfx950", "f32.32x32x16.bf16", "<8 x bfloat>", 32, 16, bf16}}) {
    Product p(c.chip, c.m, c.m, c.k);
    auto factor = [&](unsigned l, unsigned e) {
      return Position(l % c.m, l / c.m * (c.k * c.m / 64) + e);
    };
    p.deal(p.a, 0, c.format, factor);
    p.deal(p.b, 32, c.format, factor);
    p.check(mfmaBody(c.name, c.type, c.m, "i32 0, i32 0, i32 0"),
            c.m == 16 ? sums16 : sums32);
  }
}

TEST(SimulatorMatrix, MfmaNeedsItsChipAndAllLanes) {
  const char *call = "call <4 x float> @llvm.amdgcn.mfma.f32.16x16x32.bf16("
                     "<8 x bfloat> poison, <8 x bfloat> poison, "
                     "<4 x float> poison, i32 0, i32 0, i32 0)";
  EXPECT_THAT(Harness("gfx942").run(call), HasSubstr("needs gfx950"));
  Harness h("gfx950");
  h.threads = 63;
  EXPECT_THAT(h.run(call), HasSubstr("divergence"));
}

TEST(SimulatorMatrix, ScaledMfma) {
  const fltSemantics *formats[] = {
      &APFloat::Float8E4M3FN(), &APFloat::Float8E5M2(),
      &APFloat::Float6E2M3FN(), &APFloat::Float6E3M2FN(),
      &APFloat::Float4E2M1FN()};
  for (auto [cbsz, blgp, scaled] : {std::tuple(0, 0, false),
                                    {0, 4, true},
                                    {4, 4, true},
                                    {2, 1, true},
                                    {4, 3, false}}) {
    Product p("gfx950", 16, 16, 128);
    auto deal = [&](Matrix &matrix, size_t byte, int format, unsigned select) {
      p.deal(matrix, byte, *formats[format], [&](unsigned l, unsigned e) {
        return Position(l % 16, format < 2
                                    ? 64 * (e / 16) + l / 16 * 16 + e % 16
                                    : l / 16 * 32 + e);
      });
      for (unsigned l = 0; scaled && l < 64; ++l) {
        unsigned exponent = (l / 3 + select) % 4;
        p.setBits(8 * (l * p.pitch + 64 + select), 8, 127 + exponent);
        for (unsigned k = 0; k < 32; ++k)
          matrix[{l % 16, l / 16 * 32 + k}] *= float(1 << exponent);
      }
    };
    deal(p.a, 0, cbsz, 1);
    deal(p.b, 32, blgp, 2);
    p.check(mfmaBody("scale.f32.16x16x128.f8f6f4", "<8 x i32>", 16,
                     with(("i32 " + Twine(cbsz) + ", i32 " + Twine(blgp) +
                           ", i32 1, i32 S, i32 2, i32 S")
                              .str(),
                          "S", scaled ? "%s" : "0")),
            sums16);
  }
}

/// Loads `count` values of `type` as %<name>0 and so on, and lists them.
static std::string loadRegisters(std::string &body, StringRef name,
                                 StringRef pointer, StringRef type,
                                 unsigned count) {
  SmallVector<std::string> list;
  for (unsigned i = 0; i < count; ++i) {
    std::string value = ("%" + name + Twine(i)).str();
    body += (value + ".at = getelementptr i32, ptr addrspace(1) " + pointer +
             ", i32 " + Twine(i) + "\n" + value + " = load " + type +
             ", ptr addrspace(1) " + value + ".at\n")
                .str();
    list.push_back((type + " " + value).str());
  }
  return join(list, ", ");
}

static std::string floats(unsigned count) {
  return "{" + join(SmallVector<StringRef>(count, "float"), ", ") + "}";
}

static Position nvidiaSums(unsigned tid, unsigned r) {
  return {tid / 32 * 16 + tid % 32 / 4 + (r & 2) * 4,
          r / 4 * 8 + tid % 4 * 2 + r % 2};
}

/// A's fragment, with `n` elements in a register.
static Position nvidiaA(unsigned n, unsigned tid, unsigned e) {
  return {tid / 32 * 16 + tid % 32 / 4 + e / n % 2 * 8,
          tid % 4 * n + e % n + e / (2 * n) * 4 * n};
}

TEST(SimulatorMatrix, Mma) {
  for (auto [name, type, format] :
       {std::tuple("m16n8k16.row.col.bf16", "i32", &APFloat::BFloat()),
        {"m16n8k16.row.col.f32.f32", "<2 x half>", &APFloat::IEEEhalf()},
        {"m16n8k32.row.col.f32.e4m3.e4m3.f32", "i32",
         &APFloat::Float8E4M3FN()}}) {
    unsigned n = 32 / APFloat::getSizeInBits(*format);
    Product p("sm_90a", 16, 8, 8 * n);
    p.deal(p.a, 0, *format,
           [&](unsigned l, unsigned e) { return nvidiaA(n, l, e); });
    p.deal(p.b, 32, *format, [&](unsigned l, unsigned e) {
      return Position(l / 4, l % 4 * n + e % n + e / n * 4 * n);
    });
    std::string body, operands = loadRegisters(body, "a", "%src", type, 4);
    operands += ", " + loadRegisters(body, "b", "%pb", type, 2);
    operands += ", " + loadRegisters(body, "c", "%pc", "float", 4);
    p.check(Twine(body) + "%d = call " + floats(4) + " @llvm.nvvm.mma." + name +
                "(" + operands + ")\nstore " + floats(4) +
                " %d, ptr addrspace(1) %dst",
            nvidiaSums);
  }
}

namespace {
/// A 64 x 128 x 16 product of bf16 whose factors go through shared memory.
struct Wgmma : Product {
  static constexpr size_t image = 128 * 384;
  static constexpr unsigned n = 128;

  Wgmma() : Product("sm_90a", 64, n, 16, 4) {
    in.resize((image + 32768) / 4);
    sharedBytes = 32768;
  }

  /// Places a matrix at byte `start` in one of the PTX manual's canonical
  /// layouts, and returns its descriptor.
  uint64_t place(Matrix &matrix, unsigned start, unsigned swizzle,
                 bool mnMajor) {
    unsigned span = swizzle ? swizzle : 16, perRow = span / 2;
    // Distinct strides, with gaps, show a mix-up of the two.
    unsigned inner = 8 * span, outer = 3 * inner;
    bool innerIsLeading = !swizzle;
    unsigned leading = innerIsLeading ? inner : outer;
    unsigned stride = innerIsLeading ? outer : inner;
    for (unsigned i = 0; i < matrix.values.size() / 16; ++i) {
      for (unsigned k = 0; k < 16; ++k) {
        unsigned address =
            start + (mnMajor ? i % perRow * 2 + i / perRow * outer +
                                   k % 8 * span + k / 8 * inner
                             : i % 8 * span + i / 8 * stride + k % 8 * 2 +
                                   k / 8 * (swizzle ? 16 : leading));
        address ^= address >> 3 & (span - 16);
        put(8 * (image + address), APFloat::BFloat(), matrix[{i, k}]);
      }
    }
    uint64_t mode = swizzle ? 8 - Log2_32(swizzle) : 0;
    return start >> 4 | leading >> 4 << 16 | uint64_t(stride >> 4) << 32 |
           mode << 62;
  }

  /// With no descriptor, A comes from registers.
  std::string body(std::optional<uint64_t> descriptorA, uint64_t descriptorB,
                   bool mnMajor) {
    std::string text = R"(
      %image = getelementptr [256 x i8], ptr addrspace(1) %in, i32 192
      %from = getelementptr [256 x i8], ptr addrspace(1) %image, i32 %tid
      %to = getelementptr [256 x i8], ptr addrspace(3) @shared, i32 %tid
      %data = load <64 x i32>, ptr addrspace(1) %from, align 16
      store <64 x i32> %data, ptr addrspace(3) %to, align 16
      call void @llvm.nvvm.fence.proxy.async.shared_cta()
      call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
    )";
    std::string operands = loadRegisters(text, "c", "%pc", "float", n / 2);
    std::string registers, outputs, ties;
    for (unsigned i = 0; i < n / 2; ++i) {
      registers += (i ? ", $" : "$") + std::to_string(i);
      outputs += "=f,";
      ties += std::to_string(i) + ",";
    }
    operands += ", i32 1, i64 " + std::to_string(int64_t(descriptorB)) + ", " +
                (descriptorA ? "i64 " + std::to_string(int64_t(*descriptorA))
                             : loadRegisters(text, "a", "%src", "i32", 4));
    std::string trans = mnMajor ? ", 1" : ", 0";
    return text +
           "call void @llvm.nvvm.wgmma.fence.sync.aligned()\n%d = call " +
           floats(n / 2) +
           R"( asm sideeffect "{\0A.reg .pred p;\0Asetp.ne.b32 p, $128, 0;\0A)"
           "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" +
           registers + "}, " +
           (descriptorA ? "$130" : "{$130, $131, $132, $133}") +
           ", $129, p, 1, 1" + (descriptorA ? trans : "") + trans +
           R"(;\0A}\0A", ")" + outputs + ties +
           (descriptorA ? "n,l,l" : "n,l,r,r,r,r") + "\"(" + operands +
           R"()
      call void @llvm.nvvm.wgmma.commit_group.sync.aligned()
      call void @llvm.nvvm.wgmma.wait_group.sync.aligned(i64 0)
      store )" +
           floats(n / 2) + " %d, ptr addrspace(1) %dst\n";
  }
};
} // namespace

TEST(SimulatorMatrix, WgmmaReadsEveryCanonicalLayout) {
  for (bool mnMajor : {false, true}) {
    for (unsigned swizzle : {0, 32, 64, 128}) {
      Wgmma p;
      uint64_t a = p.place(p.a, 0, swizzle, mnMajor);
      uint64_t b = p.place(p.b, 16384, swizzle, mnMajor);
      p.check(p.body(a, b, mnMajor), nvidiaSums);
      p.deal(p.a, 0, APFloat::BFloat(),
             [](unsigned tid, unsigned e) { return nvidiaA(2, tid, e); });
      p.check(p.body(std::nullopt, b, mnMajor), nvidiaSums);
    }
  }
}

TEST(SimulatorMatrix, WgmmaNeedsItsFencesAndItsWait) {
  Wgmma p;
  std::string body =
      "%pc = getelementptr i8, ptr addrspace(1) %src, i32 128\n" +
      p.body(p.place(p.a, 0, 128, false), p.place(p.b, 16384, 128, false),
             false) +
      "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 1)\n"
      "store i32 0, ptr addrspace(3) %to";
  EXPECT_EQ(p.run(body), "");
  auto without = [&](const Twine &call) {
    return p.run(with(body, ("call void @llvm.nvvm." + call).str(), ""));
  };
  EXPECT_THAT(without("fence.proxy.async.shared_cta()"),
              HasSubstr("no fence.proxy.async"));
  EXPECT_THAT(without("wgmma.fence.sync.aligned()"),
              HasSubstr("no wgmma.fence"));
  EXPECT_THAT(without("barrier.cta.sync.aligned.all(i32 0)"),
              HasSubstr("race"));
  EXPECT_THAT(without("barrier.cta.sync.aligned.all(i32 1)"),
              HasSubstr("race"));
  for (const char *call : {"wgmma.commit_group.sync.aligned()",
                           "wgmma.wait_group.sync.aligned(i64 0)"})
    EXPECT_THAT(without(call), HasSubstr("used before a wait"));
  EXPECT_THAT(
      p.run(with(body, "call void @llvm.nvvm.wgmma.commit",
                 "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 2)\n"
                 "store i32 0, ptr addrspace(3) %to\n"
                 "call void @llvm.nvvm.wgmma.commit")),
      HasSubstr("wgmma's read may be in flight"));
}

//===- SimulatorArithmeticTest.cpp - Ordinary IR against LLVM's folder ----===//

#include "SimulatorHarness.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Analysis/ConstantFolding.h"
#include "llvm/AsmParser/Parser.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/SourceMgr.h"

using namespace llvm;
using namespace mla::sim::test;

/// Random words, among them small numbers and the edges of each format.
static void fillRandomly(std::vector<uint32_t> &words, unsigned seed) {
  static constexpr uint32_t edges[] = {
      0,          0,          1,          3,          0xffffffff, 0x80000000,
      0x7fffffff, 0x7f800000, 0x7fc00000, 0x3f800000, 0x7c00fc00, 0x477ff000,
      0x33000000, 0x3f808000, 0x40490fdb, 0x01020304};
  std::mt19937 random(seed);
  for (uint32_t &word : words)
    word = random() % 2 ? random() : edges[random() % std::size(edges)];
}

static SmallVector<Constant *> elementsOf(Constant *value) {
  auto *type = dyn_cast<FixedVectorType>(value->getType());
  if (!type)
    return {value};
  return map_to_vector(seq(type->getNumElements()), [&](unsigned i) {
    return value->getAggregateElement(i);
  });
}

static bool isSignalling(Constant *value) {
  return any_of(elementsOf(value), [](Constant *element) {
    auto *number = dyn_cast<ConstantFP>(element);
    return number && number->getValue().isSignaling();
  });
}

/// Poison stands for anything, and one NaN for any other.
static bool agrees(Constant *actual, Constant *expected) {
  return equal(elementsOf(actual), elementsOf(expected),
               [](Constant *is, Constant *wanted) {
                 return isa<UndefValue>(wanted) || is == wanted ||
                        (is->isNaN() && wanted->isNaN());
               });
}

static std::string print(Constant *value) {
  std::string text;
  raw_string_ostream(text) << *value;
  return text;
}

/// `body` computes %r of type `result` from %a, %b and %c of type `type`, which
/// it may call TYPE. Every lane must give what LLVM's constant folder gives.
static void checkAgainstFolder(StringRef type, StringRef body,
                               StringRef result = "TYPE") {
  Harness h("gfx950");
  h.pitch = 96;
  h.in.resize(64 * 24);
  h.out.resize(64 * 24);
  fillRandomly(h.in, body.size());
  std::string text = with((R"(
    %pb = getelementptr i8, ptr addrspace(1) %src, i32 32
    %pc = getelementptr i8, ptr addrspace(1) %src, i32 64
    %a = load TYPE, ptr addrspace(1) %src, align 16
    %b = load TYPE, ptr addrspace(1) %pb, align 8
    %c = load TYPE, ptr addrspace(1) %pc, align 1
    )" + body + "\nstore " +
                           result + " %r, ptr addrspace(1) %dst, align 16")
                              .str(),
                          "TYPE", type);
  SCOPED_TRACE(with(body, "TYPE", type));
  ASSERT_EQ(h.run(text), "");

  LLVMContext context;
  SMDiagnostic diagnostic;
  auto module = parseAssemblyString(h.module(text), diagnostic, context);
  const DataLayout &layout = module->getDataLayout();
  // Going through an integer also reads the types that are not whole bytes.
  auto read = [&](const std::vector<uint32_t> &words, Type *as, size_t byte) {
    std::array<uint64_t, 4> raw;
    std::memcpy(&raw, &words[byte / 4], sizeof(raw));
    APInt bits(layout.getTypeSizeInBits(as), raw);
    return ConstantFoldCastOperand(Instruction::BitCast,
                                   ConstantInt::get(context, bits), as, layout);
  };
  unsigned compared = 0;
  for (size_t lane = 0; lane < 64; ++lane) {
    DenseMap<Value *, Constant *> values;
    size_t byte = lane * h.pitch;
    for (Instruction &instruction : module->getFunction("test")->front()) {
      if (isa<LoadInst>(instruction)) {
        values[&instruction] = read(h.in, instruction.getType(), byte);
        byte += 32;
        continue;
      }
      SmallVector<Constant *> operands;
      for (Value *value : instruction.operand_values())
        operands.push_back(isa<Constant>(value) ? cast<Constant>(value)
                                                : values.lookup(value));
      if (isa<StoreInst>(instruction) && operands[0]) {
        Constant *actual = read(h.out, operands[0]->getType(), lane * h.pitch);
        ASSERT_TRUE(agrees(actual, operands[0]))
            << "lane " << lane << ": " << print(actual) << " is not "
            << print(operands[0]);
        compared += !isa<UndefValue>(operands[0]);
      } else if (!values.empty() && !is_contained(operands, nullptr) &&
                 none_of(operands, isSignalling) &&
                 !instruction.isTerminator()) {
        values[&instruction] =
            ConstantFoldInstOperands(&instruction, operands, layout);
      }
    }
  }
  EXPECT_GE(compared, 4u);
}

static const char *const integers[] = {"i8",  "i13", "i16", "i32",
                                       "i48", "i64", "i96", "i128"};
static const char *const floats[] = {"half",   "bfloat",       "float",
                                     "double", "<4 x bfloat>", "<2 x double>"};

/// Checks `body` with OP replaced by each word of `ops`.
static void checkEach(StringRef type, StringRef ops, StringRef body,
                      StringRef result = "TYPE") {
  for (StringRef op : split(ops, ' '))
    checkAgainstFolder(type, with(body, "OP", op), result);
}

TEST(SimulatorArithmetic, IntegerOperators) {
  for (const char *type : integers) {
    checkEach(type, "add sub mul and or xor", "%r = OP TYPE %a, %b");
    checkEach(type, "udiv sdiv urem srem",
              "%d = or TYPE %b, 2\n %r = OP TYPE %a, %d");
    checkEach(type, "shl lshr ashr",
              "%n = and TYPE %b, 7\n %r = OP TYPE %a, %n");
    checkEach(type, "shl lshr ashr", "%r = OP TYPE %a, 5");
    checkEach(type, "eq ne ult ule ugt uge slt sle sgt sge",
              "%r = icmp OP TYPE %a, %b", "i1");
  }
  for (const char *type : {"i1", "<3 x i8>", "<2 x i64>"})
    checkEach(type, "add sub mul and or xor", "%r = OP TYPE %a, %b");
}

TEST(SimulatorArithmetic, IntegerIntrinsics) {
  for (const char *type : integers) {
    checkEach(type, "smin smax umin umax sadd.sat uadd.sat ssub.sat usub.sat",
              "%r = call TYPE @llvm.OP(TYPE %a, TYPE %b)");
    checkEach(type, "abs ctlz cttz", "%r = call TYPE @llvm.OP(TYPE %a, i1 0)");
    checkEach(type, "ctpop bitreverse", "%r = call TYPE @llvm.OP(TYPE %a)");
    checkEach(type, "fshl fshr",
              "%r = call TYPE @llvm.OP(TYPE %a, TYPE %b, TYPE %c)");
    checkEach(type, "scmp ucmp", "%r = call i8 @llvm.OP(TYPE %a, TYPE %b)",
              "i8");
    checkEach(type, "sadd uadd ssub usub smul umul", R"(
      %both = call {TYPE, i1} @llvm.OP.with.overflow(TYPE %a, TYPE %b)
      %value = extractvalue {TYPE, i1} %both, 0
      %flag = extractvalue {TYPE, i1} %both, 1
      %r = select i1 %flag, TYPE %c, TYPE %value)");
  }
  checkEach("<2 x i128>", "smin umax",
            "%r = call TYPE @llvm.OP(TYPE %a, TYPE %b)");
  checkAgainstFolder("i64", "%r = call i64 @llvm.bswap(i64 %a)");
  checkEach("<5 x i16>", "add mul and or xor smin smax umin umax",
            "%r = call i16 @llvm.vector.reduce.OP(TYPE %a)", "i16");
}

TEST(SimulatorArithmetic, IntegerCasts) {
  for (auto [i, narrow] : enumerate(integers)) {
    for (const char *wide : drop_begin(integers, i + 1)) {
      checkEach(narrow, "zext sext", with("%r = OP TYPE %a to W", "W", wide),
                wide);
      checkAgainstFolder(wide, with("%r = trunc TYPE %a to N", "N", narrow),
                         narrow);
    }
  }
  checkEach("<4 x i8>", "zext sext", "%r = OP TYPE %a to <4 x i64>",
            "<4 x i64>");
}

TEST(SimulatorArithmetic, FloatOperators) {
  for (const char *type : floats) {
    checkEach(type, "fadd fsub fmul fdiv", "%r = OP TYPE %a, %b");
    checkAgainstFolder(type, "%r = fneg TYPE %a");
    checkEach(type,
              "minnum maxnum minimum maximum minimumnum maximumnum copysign",
              "%r = call TYPE @llvm.OP(TYPE %a, TYPE %b)");
    checkEach(type, "fma fmuladd",
              "%r = call TYPE @llvm.OP(TYPE %a, TYPE %b, TYPE %c)");
  }
  for (const char *type : {"half", "float", "double"}) {
    checkEach(type, "fabs floor ceil trunc rint round sqrt",
              "%r = call TYPE @llvm.OP(TYPE %a)");
    checkEach(type, "oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno",
              "%r = fcmp OP TYPE %a, %b", "i1");
    checkEach(type, "3 60 96 408",
              "%r = call i1 @llvm.is.fpclass(TYPE %a, i32 OP)", "i1");
    checkEach(type, "-20 3", "%r = call TYPE @llvm.ldexp(TYPE %a, i32 OP)");
  }
}

TEST(SimulatorArithmetic, FloatCasts) {
  for (const char *narrow : {"half", "bfloat", "float"}) {
    for (const char *wide : {"float", "double"}) {
      if (StringRef(narrow) == wide)
        continue;
      checkEach(narrow, wide, "%r = fpext TYPE %a to OP", wide);
      checkEach(wide, narrow, "%r = fptrunc TYPE %a to OP", narrow);
    }
  }
  for (const char *integer : {"i8", "i32", "i64", "i128"}) {
    for (const char *real : {"half", "bfloat", "float", "double"}) {
      checkEach(integer, "sitofp uitofp",
                with("%r = OP TYPE %a to R", "R", real), real);
      checkEach(real, "fptosi fptoui",
                with("%r = OP TYPE %a to R", "R", integer), integer);
    }
  }
}

TEST(SimulatorArithmetic, HalfRoundsAsAPFloatDoes) {
  Harness h("sm_90a", 32);
  std::mt19937 random(h.threads);
  // Ties and their neighbours, from below the denormals to beyond the largest.
  for (uint32_t &word : h.in)
    word = (100 + random() % 45) << 23 | random() % 2048 << 12 | random() % 2;
  h.expectEach(R"(
    %x = load float, ptr addrspace(1) %src
    %half = fptrunc float %x to half
    %bits = bitcast half %half to i16
    %r = zext i16 %bits to i32)",
               [&](unsigned tid) {
                 APFloat number(std::bit_cast<float>(h.in[tid]));
                 bool inexact = false;
                 number.convert(APFloat::IEEEhalf(),
                                RoundingMode::NearestTiesToEven, &inexact);
                 return number.bitcastToAPInt().getZExtValue();
               });
}

TEST(SimulatorArithmetic, Vectors) {
  for (const char *type : {"<8 x i4>", "<8 x i1>", "<8 x i8>", "<8 x bfloat>",
                           "<8 x i24>", "<8 x float>"})
    checkAgainstFolder(type, R"(
      %r = shufflevector TYPE %a, TYPE %b, <8 x i32>
          <i32 1, i32 2, i32 9, i32 0, i32 poison, i32 15, i32 3, i32 3>)");
  checkAgainstFolder("<4 x i16>", R"(
    %flags = icmp slt TYPE %a, %b
    %r = select <4 x i1> %flags, TYPE %c, TYPE %a)");
  checkAgainstFolder("<4 x i64>", R"(
    %word = extractelement TYPE %c, i32 1
    %i = and i64 %word, 3
    %j = xor i64 %i, 2
    %x = extractelement TYPE %a, i64 %i
    %r = insertelement TYPE %b, i64 %x, i64 %j)");
  checkEach("<3 x i32>", "i96", "%r = bitcast TYPE %a to OP", "i96");
  checkAgainstFolder("i32", R"(
    %nibbles = bitcast i32 %a to <8 x i4>
    %r = sext <8 x i4> %nibbles to <8 x i16>)",
                     "<8 x i16>");
  checkAgainstFolder("i16", R"(
    %p = insertvalue {i16, [2 x i16]} poison, i16 %a, 1, 1
    %q = insertvalue {i16, [2 x i16]} %p, i16 %b, 1, 0
    %r = extractvalue {i16, [2 x i16]} %q, 1, 1)");
}

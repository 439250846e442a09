// Chooses the types that each dot is computed in.
//
// The instructions take bf16 or f16. A loaded `rhs` is usually the large
// operand, so it picks the type that it widens to most cheaply, and `lhs`
// adapts:
//
//     rhs            lhs        computed in   lhs becomes
//     bf16, fp4      f16        bf16          a high and a low term
//     f16            bf16       f16           itself times 2^e for each row
//     anything       computed   bf16          rounded
//
// Block scales are multiplied into `rhs` if bf16 holds the products. Others go
// on each block's sum when blocks run along K, and on `lhs`, ahead of its one
// rounding, when they run along N.

#include "DotPlan.h"

using namespace mlir;
using namespace mla;

DotSource::DotSource(Value tile) : values(tile) {
  if (auto dequantize = tile.getDefiningOp<DequantizeOp>()) {
    values = dequantize.getValues();
    scales = stored(dequantize.getScales());
    order = dequantize.getOrderAttr();
    block = blockLength(dequantize, values);
  }
  values = stored(values);
}

Value DotSource::stored(Value tile) {
  auto extend = tile.getDefiningOp<arith::ExtFOp>();
  return extend ? extend.getIn() : tile;
}

/// The instruction that multiplies the fp8 `rhs` as it is, if there is one.
static const MatrixInstruction *findFp8Instruction(DotPlan &plan,
                                                   const GpuTarget &target) {
  for (const MatrixInstruction &instruction : target.matrixInstructions)
    if (instruction.operands == plan.rhs.format() && !plan.rhs.scales &&
        storageBits(plan.rhs.values.getType()) == 8 &&
        instruction.k <= plan.k())
      return &instruction;
  return nullptr;
}

/// Whether an instruction takes both operands in fp4, with their scales.
static bool isNativeFp4(DotPlan &plan, const GpuTarget &target) {
  auto instruction =
      std::ranges::find(target.matrixInstructions, NumberFormat::E2M1,
                        &MatrixInstruction::operands);
  DotSource lhs(plan.dot.getLhs());
  auto suits = [&](const DotSource &side) {
    unsigned inLane = 1u << instruction->a.registers.size();
    return side.format() == NumberFormat::E2M1 &&
           (!side.scales ||
            (formatOf(side.scales.getType()) == NumberFormat::E8M0 &&
             !side.order && side.block >= inLane));
  };
  return instruction != target.matrixInstructions.end() &&
         plan.dot.getPrecision() == Precision::Fp8 &&
         plan.dot.getTransposed() && plan.k() >= instruction->k && suits(lhs) &&
         suits(plan.rhs) && bool(lhs.scales) == bool(plan.rhs.scales);
}

static bool isNative(DotPlan &plan, const GpuConfig &config) {
  if (isNativeFp4(plan, *config.target))
    return true;
  if (!plan.dot.getTransposed() || plan.lhsFormat != plan.rhs.format())
    return false;
  bool isAsked = plan.dot.getPrecision() == Precision::Fp8;
  if (config.target->groupInstruction)
    return (isAsked || (config.warpSpecialize && config.fp8Products)) &&
           plan.lhsFormat == NumberFormat::E4M3 && !plan.rhs.scales &&
           plan.k() >= 32;
  const MatrixInstruction *instruction =
      findFp8Instruction(plan, *config.target);
  return instruction &&
         (isAsked || config.fp8Products || !instruction->dropsBits);
}

/// Whether `lhs` becomes two terms of fp8. With many rows, making those costs
/// more than widening `rhs` does.
static bool takesFp8(DotPlan &plan, const GpuConfig &config) {
  int64_t bound = plan.dot.getLhsBelowExp2().value_or(INT_MAX);
  return config.fp8Products && plan.rhs.format() == NumberFormat::E4M3 &&
         plan.dot.getType().getDimSize(0) <= 32 &&
         (plan.exact || (bound <= fp8Exponent && bound > -64)) &&
         findFp8Instruction(plan, *config.target);
}

static bool needsScalesInDot(DotPlan &plan) {
  const DotSource &rhs = plan.rhs;
  if (!rhs.scales || rhs.format() == NumberFormat::F32)
    return false;
  NumberFormat scales = formatOf(rhs.scales.getType());
  if (multipliesExactly(rhs.format(), scales))
    return false;
  // A power of two leaves an f16 as it is, and only its sums can keep it so.
  if (scales == NumberFormat::E8M0)
    return plan.exact && plan.dot.getTransposed() && rhs.block >= shortestBlock;
  return plan.exact || rhs.block >= shortestBlock;
}

static DotPlan planDot(DotOp dot, const GpuConfig &config, bool mayBeNative) {
  const GpuTarget &target = *config.target;
  DotPlan plan{dot, DotSource(dot.getRhs()),
               formatOf(DotSource::stored(dot.getLhs()).getType()), false};
  NumberFormat rhs = plan.rhs.format();
  plan.exact = plan.lhsFormat != NumberFormat::F32 && rhs != NumberFormat::F32;
  plan.scalesInDot = needsScalesInDot(plan);
  bool fitsF16 = (!plan.rhs.scales || plan.scalesInDot) &&
                 plan.lhsFormat != NumberFormat::E8M0;
  bool prefersF16 =
      rhs == NumberFormat::F16 || target.findConversion(rhs, NumberFormat::F16);
  bool isSmall = config.fp16Products && rhs == NumberFormat::F16 &&
                 !plan.rhs.scales && dot.getLhsBelowExp2().value_or(16) < 16;
  if ((plan.exact && fitsF16 && prefersF16) || isSmall)
    plan.operands = NumberFormat::F16;
  plan.isNative = mayBeNative && isNative(plan, config);
  if (plan.isNative || takesFp8(plan, config))
    plan.operands = rhs;
  // Where bf16 come in pairs, a multiplication undoes the shift.
  plan.movesBits = rhs == NumberFormat::E4M3Fnuz && !plan.rhs.scales &&
                   !target.pairs(NumberFormat::BF16) &&
                   !target.findConversion(rhs, NumberFormat::F32);
  return plan;
}

SmallVector<DotPlan> mla::planChain(ArrayRef<DotOp> dots,
                                    const GpuConfig &config, bool mayBeNative) {
  SmallVector<DotPlan> plans;
  for (DotOp dot : dots)
    plans.push_back(planDot(dot, config, mayBeNative));
  // A row's scale goes on every lhs of the chain, and a narrow one has no room.
  if (mayBeNative && llvm::any_of(plans, std::mem_fn(&DotPlan::needsRowScale)))
    return planChain(dots, config, /*mayBeNative=*/false);
  // Scaling all of lhs into f16's range does not pay for a short piece of fp8.
  DotPlan &longest = *llvm::max_element(
      plans, [](DotPlan &a, DotPlan &b) { return a.k() < b.k(); });
  for (DotPlan &plan : plans)
    if (longest.operands == NumberFormat::BF16 && plan.needsRowScale() &&
        plan.operands == NumberFormat::F16 &&
        plan.rhs.format() != NumberFormat::F16 && config.warpSpecialize)
      plan.operands = NumberFormat::BF16;
  return plans;
}

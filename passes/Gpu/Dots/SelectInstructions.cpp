// Puts each dot on a matrix instruction, with its operands in the types that
// DotPlan.cpp chooses.

#include "../../Remarks.h"
#include "DotPlan.h"
#include "DotSharing.h"

#include "mla/Layout/DotLayout.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_SELECTINSTRUCTIONSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

namespace {

class ChainRewriter {
public:
  ChainRewriter(ArrayRef<DotOp> dots, const GpuConfig &config);
  /// Whether the group instruction could take each `rhs` as it is stored.
  bool readsInPlace();
  LogicalResult rewrite(bool swapsGroups);

private:
  unsigned groupCount();
  std::optional<std::array<unsigned, 3>> pickGroups();
  std::optional<std::array<unsigned, 3>> pickSwappedGroups();
  LogicalResult pickInstructions();
  std::array<unsigned, 3> pickWarps();
  bool isTooShort(DotPlan &plan, std::array<unsigned, 3> warps) const;
  void remarkOn(DotPlan &plan, unsigned kWarps);
  Value findRowExponents();
  Value powerOfTwo(Value exponents);
  Value splat(TypedAttr value, Type like);
  bool canShift(DotPlan &plan) const;
  unsigned fp4Shift(const DotPlan &plan) const;
  unsigned shiftFor(DotPlan &plan, bool scalesRows) const;
  Value rewriteDot(DotPlan &plan, Value acc, Value rowExponents,
                   std::array<unsigned, 3> warps);

  const GpuConfig &config;
  ArrayRef<DotOp> dots;
  SmallVector<DotPlan> plans;
  ImplicitLocOpBuilder b;
  unsigned m, n;
  bool swapped = false;
  /// How much smaller every `rhs` is left, with the sums making up for it.
  unsigned sumsShift = 0;
};

} // namespace

/// The load of a narrow tile that `lhs` extends, if it is one.
static LoadOp lhsLoad(DotOp dot) {
  auto extend = dot.getLhs().getDefiningOp<arith::ExtFOp>();
  return extend ? extend.getIn().getDefiningOp<LoadOp>() : nullptr;
}

static bool isZero(Value tile) {
  auto splat = tile.getDefiningOp<SplatOp>();
  return splat && matchPattern(splat.getValue(), m_AnyZeroFloat());
}

ChainRewriter::ChainRewriter(ArrayRef<DotOp> dots, const GpuConfig &config)
    : config(config), dots(dots),
      plans(planChain(dots, config, /*mayBeNative=*/true)),
      b(dots.front()->getLoc(), dots.front()->getContext()) {
  m = plans.front().dot.getType().getDimSize(0);
  n = plans.front().dot.getType().getDimSize(1);
}

/// 0 if no warp group can take the chain, either way round.
unsigned ChainRewriter::groupCount() {
  const std::optional<GroupInstruction> &instruction =
      config.target->groupInstruction;
  if (!instruction || llvm::any_of(plans, [&](DotPlan &plan) {
        return !plan.rhs.values.getDefiningOp<LoadOp>() || plan.scalesLhs() ||
               (plan.scalesInDot && plan.rhs.block < shortestScaledBlock) ||
               plan.isFp8() || plan.k() < instruction->k;
      }))
    return 0;
  unsigned groups = config.warps() / instruction->warps();
  return config.warpSpecialize && !accumulates(plans.back().dot)
             ? std::min(groups, 1u)
             : groups;
}

/// How warp groups would share the chain, if they can read `rhs` in place.
std::optional<std::array<unsigned, 3>> ChainRewriter::pickGroups() {
  unsigned groups = groupCount();
  GroupInstruction instruction =
      config.target->groupInstruction.value_or(GroupInstruction());
  unsigned leastN = instruction.leastN;
  for (DotPlan &plan : plans) {
    if (plan.rhs.format() != plan.operands || plan.rhs.scales ||
        plan.needsTwoTerms())
      return std::nullopt;
    if (!plan.dot.getTransposed())
      leastN = config.stripColumns(plan.rhs.values.getType());
  }
  if (!groups || m < instruction.m || n < leastN)
    return std::nullopt;
  unsigned mGroups = std::min(groups, m / instruction.m);
  return {{mGroups, std::min(groups / mGroups, n / leastN), 1}};
}

bool ChainRewriter::readsInPlace() { return pickGroups().has_value(); }

/// How they would share it with `rhs` widened in their registers. They share
/// out N first, since groups that share out M each widen all of it.
std::optional<std::array<unsigned, 3>> ChainRewriter::pickSwappedGroups() {
  unsigned groups = groupCount();
  GroupInstruction instruction =
      config.target->groupInstruction.value_or(GroupInstruction());
  if (!groups || m < instruction.leastN || m > instruction.mostN ||
      n < instruction.m / instruction.warps())
    return std::nullopt;
  swapped = true;
  unsigned nGroups = std::clamp(n / instruction.m, 1u, groups);
  return {{std::min(groups / nGroups, m / instruction.leastN), nGroups, 1}};
}

LogicalResult ChainRewriter::pickInstructions() {
  // The longest k first. Then the way round that keeps more of a result's row
  // in one lane, which makes reductions along it cheap.
  std::optional<bool> orientation;
  for (DotPlan &plan : plans) {
    std::pair<unsigned, int> best;
    unsigned mostK = plan.k();
    if (plan.scalesInDot && plan.dot.getTransposed())
      mostK = std::min(mostK, std::max(plan.rhs.block, shortestBlock));
    for (const MatrixInstruction &instruction :
         config.target->matrixInstructions)
      for (bool swap : {false, true}) {
        OrientedInstruction oriented(instruction, swap);
        if (instruction.operands != plan.operands ||
            orientation.value_or(swap) != swap || oriented.sizes[0] > m ||
            oriented.sizes[1] > n || oriented.sizes[2] > mostK)
          continue;
        std::pair<unsigned, int> merit(
            instruction.k,
            llvm::count_if(oriented.result.registers, [](MatrixBit bit) {
              return bit.axis == MatrixBit::N;
            }));
        if (merit > best)
          std::tie(best, plan.instruction, swapped) =
              std::tuple(merit, &instruction, swap);
      }
    if (!plan.instruction) {
      const MatrixInstruction &smallest =
          config.target->matrixInstructions.front();
      return plan.dot.emitError()
             << "impossible schedule: this dot is " << m << " x " << n << " x "
             << plan.k()
             << " (M x N x K), but the smallest matrix instruction of "
             << config.target->name << " is " << smallest.m << " x "
             << smallest.n << " x " << smallest.k;
    }
    orientation = swapped;
  }
  return success();
}

std::array<unsigned, 3> ChainRewriter::pickWarps() {
  OrientedInstruction first(*plans.front().instruction, swapped);
  // Sums can only be shared out if they start afresh.
  DotChain chain{m,
                 n,
                 0,
                 first.sizes[0],
                 first.sizes[1],
                 isZero(plans.front().dot.getAcc()) ? config.warps() : 1,
                 true};
  for (DotPlan &plan : plans) {
    chain.k += plan.k() * (plan.needsTwoTerms() && !plan.isFp8() ? 2 : 1);
    // A later dot that is short can share out N instead.
    if (&plan == &plans.front() || !config.kWarps)
      chain.mostKWarps =
          std::min(chain.mostKWarps, plan.k() / plan.instruction->k);
    chain.invariantLhs &= isLoopInvariant(plan.dot.getLhs(), plan.dot);
  }
  return shareDot(chain, config);
}

/// Whether the warps should share out a dot's N in place of its K: a share of
/// that is less than an instruction takes, or than a word for each lane.
bool ChainRewriter::isTooShort(DotPlan &plan,
                               std::array<unsigned, 3> warps) const {
  if (warps[2] == 1)
    return false;
  OrientedInstruction instruction(*plan.instruction, swapped);
  unsigned lanesInRow =
      1u << llvm::count_if(instruction.rhs.lanes, [](MatrixBit bit) {
        return bit.axis == MatrixBit::K;
      });
  unsigned share = plan.k() / warps[2];
  return share < plan.instruction->k ||
         (share / lanesInRow * storageBits(plan.rhs.values.getType()) < 32 &&
          n / warps[1] / warps[2] >= instruction.sizes[1]);
}

void ChainRewriter::remarkOn(DotPlan &plan, unsigned kWarps) {
  bool isFp8 = plan.isNative || plan.isFp8();
  StringRef type = plan.operands == NumberFormat::E2M1  ? "fp4"
                   : isFp8                              ? "fp8"
                   : plan.operands == NumberFormat::F16 ? "f16"
                                                        : "bf16";
  remarkDone(plan.dot, "dot",
             (plan.instruction ? plan.instruction->name : "wgmma") +
                 " multiplies in " + type +
                 (plan.exact || plan.isNative
                      ? ""
                      : ", and rounds an operand to that"));
  if (kWarps > 1)
    remarkDone(plan.dot, "k_warps", Twine(kWarps) + " warps share out K");
  if (isFp8 && config.fp8Products)
    remarkDone(plan.dot, "fp8_products", "rhs is not widened");
  if (!isFp8 && plan.dot.getPrecision() == Precision::Fp8)
    remarkDeclined(plan.dot, "fp8",
                   "that needs loaded operands of the chip's own fp8 or fp4, a "
                   "transposed rhs, and sizes that fill its instruction");
  if (!plan.instruction || !config.target->groupInstruction)
    return;
  bool isInPlace = plan.rhs.format() == plan.operands && !plan.rhs.scales;
  remarkDeclined(
      plan.dot, "wgmma",
      !plan.rhs.values.getDefiningOp<LoadOp>() ? "rhs is computed, not loaded"
      : !isInPlace ? "rhs must be widened, which needs warp_specialize"
                   : "that needs 64 rows, 4 warps, and wide enough pieces");
}

Value ChainRewriter::splat(TypedAttr value, Type like) {
  return SplatOp::create(b, cast<RankedTensorType>(like).clone(value.getType()),
                         arith::ConstantOp::create(b, value));
}

/// The biased exponents that would bring each row of `lhs` near the top of the
/// operands' range.
Value ChainRewriter::findRowExponents() {
  auto rowType = RankedTensorType::get({m}, b.getF32Type());
  Value largest = splat(b.getF32FloatAttr(0x1p-112f), rowType);
  for (DotPlan &plan : plans) {
    Value sizes = math::AbsFOp::create(b, plan.dot.getLhs());
    Value own = ReduceOp::create(b, rowType, ReduceKind::Max, sizes,
                                 b.getI32IntegerAttr(1));
    largest = arith::MaxNumFOp::create(b, largest, own);
  }
  Value bits =
      arith::BitcastOp::create(b, rowType.clone(b.getI32Type()), largest);
  Value exponents =
      arith::ShRUIOp::create(b, bits, splat(b.getI32IntegerAttr(23), rowType));
  int top =
      llvm::any_of(plans,
                   [](DotPlan &plan) { return plan.isFp8() || plan.movesBits; })
          ? fp8Exponent
          : 15;
  return arith::SubIOp::create(
      b, splat(b.getI32IntegerAttr(2 * 127 + top - 1), rowType), exponents);
}

Value ChainRewriter::powerOfTwo(Value exponents) {
  Value bits = arith::ShLIOp::create(
      b, exponents, splat(b.getI32IntegerAttr(23), exponents.getType()));
  return arith::BitcastOp::create(b, tileType(bits).clone(b.getF32Type()),
                                  bits);
}

/// Whether an fp8 `rhs` may become bf16 by moving its bits, which loses NaN.
bool ChainRewriter::canShift(DotPlan &plan) const {
  NumberFormat format = plan.rhs.format();
  return (format == NumberFormat::E4M3 || format == NumberFormat::E4M3Fnuz) &&
         config.target->pairs(NumberFormat::BF16) && !plan.exact &&
         plan.dot.getIgnoreRhsNan() &&
         (!plan.rhs.scales ||
          multipliesExactly(format, formatOf(plan.rhs.scales.getType())));
}

/// How much smaller fp4 is left, so that one multiplication both undoes the
/// move of its bits and applies its scale. That is any e4m3, or an e8m0 up
/// to 64. bf16's subnormals still hold the smallest products.
unsigned ChainRewriter::fp4Shift(const DotPlan &plan) const {
  if (!config.target->pairs(NumberFormat::BF16) ||
      plan.rhs.format() != NumberFormat::E2M1 || !plan.rhs.scales ||
      plan.scalesInDot)
    return 0;
  NumberFormat scales = formatOf(plan.rhs.scales.getType());
  if (scales == NumberFormat::E4M3)
    return 7;
  return scales == NumberFormat::E8M0 && plan.instruction ? 5 : 0;
}

/// Whether a piece of fp8 for wgmma may take one multiplication more, to be
/// left as small as the fp4 in its chain. That spares the fp4 one.
static bool canScaleDown(const DotPlan &plan) {
  return !plan.instruction && !plan.rhs.scales &&
         plan.operands == NumberFormat::BF16 &&
         plan.rhs.format() == NumberFormat::E4M3;
}

/// How much smaller `rhs` may be left, with `lhs` making up for it.
unsigned ChainRewriter::shiftFor(DotPlan &plan, bool scalesRows) const {
  unsigned shift = plan.movesBits || (canShift(plan) && !plan.rhs.scales)
                       ? widenShift(plan.rhs.format())
                       : fp4Shift(plan);
  int64_t bound = !scalesRows      ? plan.dot.getLhsBelowExp2().value_or(127)
                  : plan.movesBits ? fp8Exponent
                                   : 16;
  return bound <= 127 - int64_t(shift) ? shift : 0;
}

Value ChainRewriter::rewriteDot(DotPlan &plan, Value acc, Value rowExponents,
                                std::array<unsigned, 3> warps) {
  if (plan.operands == NumberFormat::E2M1) {
    DotSource lhs(plan.dot.getLhs());
    b.setInsertionPoint(plan.dot);
    return BlockDotOp::create(
        b, lhs.values, plan.rhs.values, acc,
        ArrayRef({lhs.scales, plan.rhs.scales}).take_front(lhs.scales ? 2 : 0),
        plan.instruction->name, llvm::to_vector_of<int32_t>(warps),
        /*transposed=*/true, swapped, /*shift=*/0, /*order=*/nullptr);
  }
  Type element = plan.operands == NumberFormat::F16 ? b.getF16Type()
                 : plan.operands == NumberFormat::BF16
                     ? b.getBF16Type()
                     : tileType(plan.rhs.values).getElementType();
  Value lhs = plan.dot.getLhs();
  RankedTensorType wide = tileType(lhs), narrow = wide.clone(element);
  auto shiftUp = [&](Value tile, unsigned shift) {
    return shift ? arith::MulFOp::create(
                       b, tile,
                       splat(b.getF32FloatAttr(std::ldexp(1.0f, shift)), wide))
                 : tile;
  };
  // What `lhs` gains, either the widening or the instruction takes away again.
  unsigned rhsShift = sumsShift ? 0 : shiftFor(plan, bool(rowExponents));
  unsigned productShift =
      plan.isFp8() && !rowExponents
          ? fp8Exponent - plan.dot.getLhsBelowExp2().value_or(0)
          : 0;
  if (rowExponents)
    lhs = arith::MulFOp::create(
        b, lhs, BroadcastOp::create(b, wide, powerOfTwo(rowExponents), 1));
  lhs = shiftUp(lhs, rhsShift + productShift);
  Value high = plan.scalesLhs() ? lhs : DotSource::stored(lhs);
  if (high.getType() != narrow && !plan.scalesLhs())
    high = arith::TruncFOp::create(b, narrow, lhs);
  SmallVector<std::pair<Value, unsigned>> terms{{high, productShift}};
  if (plan.needsTwoTerms()) {
    unsigned lowShift = plan.isFp8() ? fp8Bits : 0;
    Value rest =
        arith::SubFOp::create(b, lhs, arith::ExtFOp::create(b, wide, high));
    terms.emplace_back(
        arith::TruncFOp::create(b, narrow, shiftUp(rest, lowShift)),
        productShift + lowShift);
  }

  b.setInsertionPoint(plan.dot);
  Value rhs = plan.rhs.values, scales = plan.rhs.scales, dotScales;
  if (plan.scalesInDot)
    std::swap(scales, dotScales);
  // Each dot extends the scales for itself, to read them in its own layout.
  if (dotScales && formatOf(dotScales.getType()) != NumberFormat::F32)
    dotScales = arith::ExtFOp::create(
        b, tileType(dotScales).clone(b.getF32Type()), dotScales);
  bool ignoresNan = plan.movesBits
                        ? rhsShift && plan.dot.getIgnoreRhsNan()
                        : canShift(plan) && (rhsShift || !plan.instruction);
  if (sumsShift && canScaleDown(plan)) {
    auto column =
        RankedTensorType::get({tileType(rhs).getDimSize(0), 1}, element);
    scales = arith::TruncFOp::create(
        b, column,
        splat(b.getF32FloatAttr(std::ldexp(1.0f, -int(sumsShift))), column));
  } else {
    rhsShift += sumsShift;
  }
  if (scales || tileType(rhs).getElementType() != element)
    rhs =
        WidenOp::create(b, tileType(rhs).clone(element), rhs, scales, rhsShift,
                        scales ? plan.rhs.order : nullptr, ignoresNan);
  for (auto [term, shift] : terms)
    acc = BlockDotOp::create(
        b, term, rhs, acc, dotScales ? ValueRange(dotScales) : ValueRange(),
        plan.instruction ? plan.instruction->name : groupInstructionName,
        llvm::to_vector_of<int32_t>(warps), plan.dot.getTransposed(), swapped,
        shift, dotScales ? plan.rhs.order : nullptr);
  return acc;
}

LogicalResult ChainRewriter::rewrite(bool swapsGroups) {
  for (DotPlan &plan : plans)
    if (plan.exact && plan.scalesLhs())
      return plan.dot.emitError("an exact dot needs rhs transposed, or its "
                                "scales stored as f8E8M0FNU");
  std::optional<std::array<unsigned, 3>> groups =
      swapsGroups ? pickSwappedGroups() : pickGroups();
  // Only a wgmma that reads in place takes fp8.
  if (config.target->groupInstruction && (swapped || !groups))
    plans = planChain(dots, config, /*mayBeNative=*/false);
  if (!groups && failed(pickInstructions()))
    return failure();
  std::array<unsigned, 3> warps = groups ? *groups : pickWarps();
  for (DotPlan &plan : plans)
    remarkOn(plan, warps[2]);
  DotOp first = plans.front().dot, last = plans.back().dot;
  RankedTensorType type = last.getType();

  // What depends on a loop-invariant lhs alone is made ahead of the loop.
  auto loop = last->getParentOfType<scf::ForOp>();
  bool hoist = loop && llvm::all_of(plans, [](DotPlan &plan) {
                 return isLoopInvariant(plan.dot.getLhs(), plan.dot);
               });
  Operation *lhsPoint = hoist ? loop.getOperation() : last.getOperation();
  b.setInsertionPoint(lhsPoint);
  Value rowExponents =
      llvm::any_of(plans, [](DotPlan &plan) { return plan.needsRowScale(); })
          ? findRowExponents()
          : nullptr;

  Value inverse;
  if (rowExponents)
    inverse = powerOfTwo(arith::SubIOp::create(
        b, splat(b.getI32IntegerAttr(2 * 127), rowExponents.getType()),
        rowExponents));

  if (!rowExponents && isZero(first.getAcc()) &&
      llvm::all_of(plans, [&](DotPlan &plan) {
        return fp4Shift(plan) == fp4Shift(plans.front()) || canScaleDown(plan);
      }))
    sumsShift = fp4Shift(plans.front());

  Value acc = first.getAcc();
  if (rowExponents || warps[2] > 1)
    acc = splat(b.getF32FloatAttr(0),
                warps[2] > 1 ? type.clone({warps[2], m, n}) : type);
  SmallVector<Value> sideSums;
  for (DotPlan &plan : plans) {
    if (plan.dot != last)
      plan.dot->moveBefore(last);
    b.setLoc(plan.dot.getLoc());
    Value zeros = splat(b.getF32FloatAttr(0), type);
    b.setInsertionPoint(hoist ? lhsPoint : plan.dot.getOperation());
    if (plan.dot != first && isTooShort(plan, warps))
      sideSums.push_back(rewriteDot(
          plan, zeros, rowExponents,
          {warps[0],
           std::min(
               warps[1] * warps[2],
               n / OrientedInstruction(*plan.instruction, swapped).sizes[1]),
           1}));
    else
      acc = rewriteDot(plan, acc, rowExponents, warps);
  }
  if (warps[2] > 1)
    acc =
        ReduceOp::create(b, type, ReduceKind::Add, acc, b.getI32IntegerAttr(0));
  for (Value sums : sideSums)
    acc = arith::AddFOp::create(b, acc, sums);
  if (sumsShift)
    acc = arith::MulFOp::create(
        b, acc, splat(b.getF32FloatAttr(std::ldexp(1.0f, sumsShift)), type));
  if (rowExponents) {
    acc =
        arith::MulFOp::create(b, acc, BroadcastOp::create(b, type, inverse, 1));
    if (!isZero(first.getAcc()))
      acc = arith::AddFOp::create(b, first.getAcc(), acc);
  }
  last.replaceAllUsesWith(acc);
  for (DotPlan &plan : llvm::reverse(plans))
    plan.dot.erase();
  return success();
}

/// The dot that `dot` goes on from, if nothing else sees the sum between them.
static DotOp previousInChain(DotOp dot) {
  auto previous = dot.getAcc().getDefiningOp<DotOp>();
  return previous && previous->hasOneUse() &&
                 previous->getBlock() == dot->getBlock()
             ? previous
             : nullptr;
}

/// A loop loads an invariant `lhs` again if an earlier loop has used it. Each
/// may want it in another form, and holding both would take the registers.
static void reloadForLoop(DotOp dot) {
  auto loop = dot->getParentOfType<scf::ForOp>();
  LoadOp load = lhsLoad(dot);
  if (!loop || !load || load->getBlock() != loop->getBlock())
    return;
  bool followsLoop = false;
  for (Operation *op = load->getNextNode(); op != loop;
       op = op->getNextNode()) {
    if (!collect<StoreOp>(op).empty() || !collect<ArriveOp>(op).empty())
      return;
    followsLoop |= isa<scf::ForOp>(op);
  }
  if (!followsLoop)
    return;
  OpBuilder b(loop);
  IRMapping copies;
  b.clone(*load, copies);
  dot.getLhsMutable().set(
      b.clone(*dot.getLhs().getDefiningOp(), copies)->getResult(0));
}

namespace {
struct SelectInstructions
    : KernelPass<mla::impl::SelectInstructionsPassBase<SelectInstructions>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (!config.warpSpecialize)
      llvm::for_each(collect<DotOp>(kernel), reloadForLoop);
    llvm::MapVector<Operation *, SmallVector<DotOp>> chains;
    kernel.walk([&](DotOp dot) {
      DotOp head = dot;
      while (DotOp previous = previousInChain(head))
        head = previous;
      chains[head].push_back(dot);
    });
    // Chains that pass on their operands or their sums must agree on this. The
    // index is whether they accumulate.
    std::array<bool, 2> swaps{};
    for (auto &[head, dots] : chains)
      swaps[accumulates(dots.back())] |=
          config.warpSpecialize && !ChainRewriter(dots, config).readsInPlace();
    for (auto &[head, dots] : chains)
      if (failed(ChainRewriter(dots, config)
                     .rewrite(swaps[accumulates(dots.back())])))
        return failure();

    IRRewriter rewriter(kernel.getContext());
    for (DequantizeOp op : collect<DequantizeOp>(kernel)) {
      rewriter.setInsertionPoint(op);
      rewriter.replaceOpWithNewOp<WidenOp>(op, op.getType(), op.getValues(),
                                           op.getScales(), 0, op.getOrderAttr(),
                                           false);
    }
    if (!config.target->transposition.empty())
      shareWidenings(kernel, config);
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace

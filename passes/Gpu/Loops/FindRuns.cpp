// Has a loop check whether the rows that it copies are consecutive.
//
// A tile within one page is a run, and so is a tile of a contiguous cache. One
// that passes the end of its sequence is not. The kernel does not say which is
// which, so this follows the arithmetic behind the indices:
//
//     range(at)              starts at `at`, in steps of 1
//     range(at) / 64         is at / 64 throughout, if at % 64 + rows <= 64
//     range(at) < end        is true throughout, if at + rows <= end
//     range(at) >= start     is true throughout, if at >= start

#include "../../Remarks.h"
#include "../Dots/DotSharing.h"
#include "../Memory/Staging.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_FINDRUNSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;
using arith::CmpIPredicate;

namespace {
/// Entry i of a tile is `first + i` if it counts, and otherwise `first`.
struct Series {
  Value first;
  bool counts = false;
};

class RunFinder {
public:
  explicit RunFinder(CopyOp first)
      : b(first.getLoc(), first), holds(arith::ConstantIntOp::create(b, 1, 1)) {
  }

  /// Sets the copies' runs, and takes the other tiles through registers.
  void run(ArrayRef<CopyOp> copies, const GpuConfig &config);

private:
  struct Run {
    CopyOp copy;
    SmallVector<Value> first;
    unsigned along;
    Value condition;
  };

  std::optional<Run> findRun(CopyOp copy);
  std::optional<Series> compare(CmpIPredicate predicate, Value first,
                                Value other, int64_t rows);
  std::optional<Series> find(Value index);
  std::optional<Series> derive(Operation *op, ArrayRef<Series> operands);
  Value number(int64_t value) {
    return arith::ConstantIntOp::create(b, value, 32);
  }
  void require(CmpIPredicate predicate, Value lhs, Value rhs);

  ImplicitLocOpBuilder b;
  /// The condition under which all the series found so far are true.
  Value holds;
  DenseMap<Value, std::optional<Series>> found;
};
} // namespace

void RunFinder::require(CmpIPredicate predicate, Value lhs, Value rhs) {
  holds = b.createOrFold<arith::AndIOp>(
      b.createOrFold<arith::CmpIOp>(predicate, lhs, rhs), holds);
}

/// A comparison of a counting series with a scalar is taken to hold, which it
/// does throughout if it does at the nearer end.
std::optional<Series> RunFinder::compare(CmpIPredicate predicate, Value first,
                                         Value other, int64_t rows) {
  switch (predicate) {
  case CmpIPredicate::eq:
  case CmpIPredicate::ne:
    return std::nullopt;
  case CmpIPredicate::slt:
    require(CmpIPredicate::sle, arith::AddIOp::create(b, first, number(rows)),
            other);
    break;
  case CmpIPredicate::sle:
  case CmpIPredicate::ult:
  case CmpIPredicate::ule:
    require(predicate, arith::AddIOp::create(b, first, number(rows - 1)),
            other);
    break;
  default:
    require(predicate, first, other);
  }
  return Series{arith::ConstantIntOp::create(b, 1, 1)};
}

/// The predicate that holds for the operands the other way round.
static CmpIPredicate mirror(CmpIPredicate predicate) {
  using enum arith::CmpIPredicate;
  for (auto [less, greater] :
       {std::pair(slt, sgt), {sle, sge}, {ult, ugt}, {ule, uge}})
    if (predicate == less || predicate == greater)
      return predicate == less ? greater : less;
  return predicate;
}

/// What `op` divides by, if it gives a quotient or a remainder.
static std::optional<int64_t> divisorOf(Operation *op, Value rhs) {
  int64_t number = getConstantIntValue(rhs).value_or(-1);
  if (number < 0 || !rhs.getType().isInteger(32))
    return std::nullopt;
  if (isa<arith::DivUIOp, arith::DivSIOp, arith::RemUIOp, arith::RemSIOp>(op))
    return number;
  if (isa<arith::ShRUIOp, arith::ShRSIOp>(op) && number < 31)
    return int64_t{1} << number;
  if (isa<arith::AndIOp>(op) && number < INT32_MAX && llvm::isMask_64(number))
    return number + 1;
  return std::nullopt;
}

std::optional<Series> RunFinder::derive(Operation *op,
                                        ArrayRef<Series> operands) {
  auto onFirsts = [&](bool counts) {
    Operation *scalar = b.cloneWithoutRegions(*op);
    scalar->setOperands(llvm::map_to_vector(
        operands, [](Series series) { return series.first; }));
    scalar->getResult(0).setType(getElementTypeOrSelf(op->getResult(0)));
    return Series{scalar->getResult(0), counts};
  };
  if (isa<SplatOp, RangeOp>(op))
    return Series{operands[0].first, isa<RangeOp>(op)};
  if (auto select = dyn_cast<arith::SelectOp>(op);
      select && matchPattern(operands[0].first, m_One()))
    return operands[1];
  // What is ANDed with a comparison that holds is left as it is.
  if (isa<arith::AndIOp>(op) &&
      getElementTypeOrSelf(op->getResult(0)).isInteger(1))
    return Series{
        b.createOrFold<arith::AndIOp>(operands[0].first, operands[1].first)};
  size_t counting =
      llvm::count_if(operands, [](Series series) { return series.counts; });
  if (counting == 0 && op->hasTrait<OpTrait::Elementwise>())
    return onFirsts(false);
  // With a scalar load of its own, ptxas would wait for it an iteration early.
  if (auto load = dyn_cast<LoadOp>(op);
      load && counting == 0 && llvm::any_of(load.getIndices(), isTile) &&
      getElementTypeOrSelf(load).isInteger())
    return Series{AnyElementOp::create(b, load)};
  if (counting == 1 && isa<arith::AddIOp>(op))
    return onFirsts(true);
  if (isa<arith::SelectOp>(op) && operands[1].counts) {
    holds = b.createOrFold<arith::AndIOp>(operands[0].first, holds);
    return operands[1];
  }
  if (counting != 1 || operands.size() != 2)
    return std::nullopt;
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  bool isMirrored = !operands[0].counts;
  if (isMirrored && !comparison)
    return std::nullopt;

  if (isa<arith::SubIOp>(op))
    return onFirsts(true);

  Value first = operands[isMirrored].first, other = operands[!isMirrored].first;
  int64_t rows = tileType(op->getResult(0)).getNumElements();
  // The series must not wrap round. Its sign then makes no difference.
  require(CmpIPredicate::ule, first, number(INT32_MAX - rows));
  if (comparison)
    return compare(isMirrored ? mirror(comparison.getPredicate())
                              : comparison.getPredicate(),
                   first, other, rows);
  std::optional<int64_t> divisor = divisorOf(op, other);
  if (!divisor || divisor < rows)
    return std::nullopt;
  require(CmpIPredicate::ule,
          arith::RemUIOp::create(b, first, number(*divisor)),
          number(*divisor - rows));
  return onFirsts(isa<arith::RemUIOp, arith::RemSIOp, arith::AndIOp>(op));
}

std::optional<Series> RunFinder::find(Value index) {
  if (!isTile(index))
    return Series{index};
  if (auto known = found.find(index); known != found.end())
    return known->second;
  Operation *op = index.getDefiningOp();
  if (!op || op->getNumResults() != 1 || tileType(index).getRank() != 1)
    return std::nullopt;
  SmallVector<Series> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Series> series = find(operand);
    if (!series)
      return found[index] = std::nullopt;
    operands.push_back(*series);
  }
  std::optional<Series> series = derive(op, operands);
  return found[index] = series;
}

std::optional<RunFinder::Run> RunFinder::findRun(CopyOp copy) {
  auto decline = [&](StringRef why) {
    remarkDeclined(copy, "bulk", why);
    return std::nullopt;
  };
  // TMA reads through the async proxy, which a barrier does not order with the
  // program's own stores.
  if (isWrittenIn(copy->getParentOfType<func::FuncOp>(), baseOf(copy)))
    return decline("the kernel also stores to this array");
  b.setInsertionPoint(copy);
  SmallVector<Value> first;
  SmallVector<unsigned> counting;
  for (Value index : copy.getIndices()) {
    std::optional<Series> series = find(index);
    if (!series)
      return decline("these rows cannot be shown to lie one after another");
    if (series->counts)
      counting.push_back(first.size());
    first.push_back(series->first);
  }
  auto view = copy.getView().getDefiningOp<ViewOp>();
  if (counting.size() != 1)
    return decline("these rows do not lie one after another");
  RankedTensorType tile = copy.getBuffer().getType().getTile();
  if (!suitsBulkCopies(view, first, tile))
    return decline("TMA needs 8 to 256 rows of 32 bytes or more, from a view "
                   "that is aligned to 16 and made of the kernel's arguments");
  if (!hasKnownColumns(view, first, tile)) {
    require(CmpIPredicate::sgt, view.getSizes().back(), number(0));
    require(CmpIPredicate::eq,
            b.createOrFold<arith::AndIOp>(first.back(),
                                          number(128 / storageBits(tile) - 1)),
            number(0));
  }
  for (auto [size, stride, index] :
       llvm::zip(view.getSizes(), view.getStrides(), first))
    if (!isSingular(size, index))
      for (Value extent : {size, stride})
        require(CmpIPredicate::sgt, extent, number(0));
  return Run{copy, first, counting.front(), holds};
}

static void copyThroughRegisters(CopyOp copy) {
  ImplicitLocOpBuilder b(copy.getLoc(), copy);
  SharedStoreOp::create(b, loadLike(copy), copy.getBuffer(), copy.getSlot());
  eraseWaitFor(copy);
  copy.erase();
}

void RunFinder::run(ArrayRef<CopyOp> copies, const GpuConfig &config) {
  SmallVector<Run> runs;
  SmallVector<CopyOp> others;
  unsigned otherBytes = 0;
  for (CopyOp copy : copies) {
    // What a copy with no run required must not bind the others.
    auto before = std::pair(holds, found);
    if (std::optional<Run> run = findRun(copy)) {
      runs.push_back(*run);
      continue;
    }
    std::tie(holds, found) = before;
    others.push_back(copy);
    otherBytes += slotBytes(copy.getBuffer().getType());
  }
  // A ring's loop is to wait on its mbarrier alone, so it keeps no other copy.
  if (copies.front()->getParentOfType<PartitionOp>()) {
    others.clear();
    otherBytes = 0;
  }
  if (runs.empty())
    return;
  if ((otherBytes && config.stages == 1) ||
      !fitsInRegisters(otherBytes / 2 / config.warps(), config))
    return remarkDeclined(runs.front().copy, "bulk",
                          "the loop's other tiles do not fit in registers");
  llvm::for_each(others, copyThroughRegisters);
  for (auto &[copy, first, along, condition] : runs) {
    copy.getIsRunMutable().assign(condition);
    copy.getFirstMutable().assign(first);
    copy.setAlong(along);
  }
}

namespace {
struct FindRuns : KernelPass<mla::impl::FindRunsPassBase<FindRuns>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    for (scf::ForOp loop : collect<scf::ForOp>(kernel)) {
      SmallVector<CopyOp> copies(loop.getOps<CopyOp>());
      if (config.bulk && isInnermostLoop(loop) && !copies.empty())
        RunFinder(copies.front()).run(copies, config.at(loop));
    }
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace

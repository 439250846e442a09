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

#include "DotSharing.h"
#include "Staging.h"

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
  if (counting != 1 || operands.size() != 2 || !operands[0].counts)
    return std::nullopt;

  if (isa<arith::SubIOp>(op))
    return onFirsts(true);

  Value first = operands[0].first, other = operands[1].first;
  int64_t rows = tileType(op->getResult(0)).getNumElements();
  // The series must not wrap round.
  require(CmpIPredicate::ule, first, number(INT32_MAX - rows));
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return compare(comparison.getPredicate(), first, other, rows);
  std::optional<int64_t> divisor = getConstantIntValue(other);
  if (!isa<arith::DivUIOp, arith::RemUIOp>(op) || divisor < rows)
    return std::nullopt;
  require(CmpIPredicate::ule, arith::RemUIOp::create(b, first, other),
          number(divisor.value_or(0) - rows));
  return onFirsts(isa<arith::RemUIOp>(op));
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
  // TMA reads through the async proxy, which a barrier does not order with the
  // program's own stores.
  if (isWrittenIn(copy->getParentOfType<func::FuncOp>(), baseOf(copy)))
    return std::nullopt;
  b.setInsertionPoint(copy);
  SmallVector<Value> first;
  SmallVector<unsigned> counting;
  for (Value index : copy.getIndices()) {
    std::optional<Series> series = find(index);
    if (!series)
      return std::nullopt;
    if (series->counts)
      counting.push_back(first.size());
    first.push_back(series->first);
  }
  auto view = copy.getView().getDefiningOp<ViewOp>();
  if (counting.size() != 1 ||
      !suitsBulkCopies(view, first, copy.getBuffer().getType().getTile()))
    return std::nullopt;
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
  if (runs.empty() || (otherBytes && config.stages == 1) ||
      !fitsInRegisters(otherBytes / 2 / config.warps(), config))
    return;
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

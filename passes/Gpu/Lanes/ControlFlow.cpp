// The loops and branches of one lane's program.

#include "LaneConverter.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mla;

/// The elements in each scalar that carries a tile into or out of a region. A
/// loop carries bytes as they were loaded, since packing them otherwise would
/// wait for the load.
unsigned LaneConverter::packingOf(Value carried) {
  Value init;
  if (auto loop = carried.getDefiningOp<scf::ForOp>())
    init = loop.getInits()[cast<OpResult>(carried).getResultNumber()];
  else if (auto argument = dyn_cast<BlockArgument>(carried))
    init = cast<scf::ForOp>(argument.getOwner()->getParentOp())
               .getTiedLoopInit(argument)
               ->get();
  return init && init.getDefiningOp<LoadOp>() &&
                 storageBits(init.getType()) == 8
             ? elementsAsLoaded(tile(init))
             : elementsInWord(carried.getType());
}

/// The scalars with which `values` become `carried`.
SmallVector<Value> LaneConverter::flatten(ValueRange values,
                                          ValueRange carried) {
  SmallVector<Value> flat;
  for (auto [i, value] : llvm::enumerate(values))
    if (isTile(value))
      flat.append(flattenTile(b, tile(value), packingOf(carried[i])));
    else
      flat.push_back(scalars.lookup(value));
  return flat;
}

SmallVector<Type> LaneConverter::flatTypes(ValueRange values) {
  SmallVector<Type> types;
  for (Value value : values)
    if (isTile(value))
      types.append(flatTypesOf(b, value.getType(), packingOf(value)));
    else
      types.push_back(value.getType());
  return types;
}

void LaneConverter::unflatten(ValueRange values, ValueRange flat) {
  for (Value value : values) {
    if (isTile(value))
      define(value, unflattenTile(value.getType(), flat, packingOf(value)));
    else
      scalars.map(value, flat.front());
    flat = flat.drop_front(flatTypes(value).size());
  }
}

void LaneConverter::convertLoop(scf::ForOp loop) {
  // The body is filled in afterwards, so that it can see the loop's bounds.
  SmallVector<Value> inits = flatten(loop.getInits(), loop.getResults());
  auto made = scf::ForOp::create(b, scalars.lookup(loop.getLowerBound()),
                                 scalars.lookup(loop.getUpperBound()),
                                 scalars.lookup(loop.getStep()), inits, nullptr,
                                 loop.getUnsignedCmp());
  made.getBody()->clear();
  b.setInsertionPointToStart(made.getBody());
  scalars.map(loop.getInductionVar(), made.getInductionVar());
  unflatten(loop.getRegionIterArgs(), made.getRegionIterArgs());
  convertBody(*loop.getBody());
  b.setInsertionPointAfter(made);
  unflatten(loop.getResults(), made.getResults());
}

void LaneConverter::convertBranch(scf::IfOp branch) {
  auto made =
      scf::IfOp::create(b, flatTypes(branch.getResults()),
                        scalars.lookup(branch.getCondition()), false, false);
  for (auto [from, to] : llvm::zip(branch->getRegions(), made->getRegions()))
    if (!from.empty()) {
      OpBuilder::InsertionGuard guard(b);
      b.createBlock(&to);
      convertBody(from.front());
    }
  unflatten(branch.getResults(), made.getResults());
}

void LaneConverter::convertPartition(PartitionOp partition) {
  Operation *made = b.cloneWithoutRegions(*partition);
  OpBuilder::InsertionGuard guard(b);
  llvm::SaveAndRestore own(b.config, b.config.at(partition));
  b.createBlock(&made->getRegion(0));
  if (!partition.getBody()->empty())
    convertBody(*partition.getBody());
}

/// Converts `op`, and the arithmetic that follows it, as if its scales were
/// small. A branch does it all again if they were not, so that nothing parts
/// the widening from the dots. Returns the last op converted.
Operation *LaneConverter::speculate(WidenOp op, Value largeScales) {
  Operation *last = op;
  for (Operation *next = op->getNextNode();
       isa_and_present<SharedLoadOp>(next) ||
       (next && isPure(next) && !next->getNumRegions() &&
        !isa<ViewOp, scf::YieldOp, func::ReturnOp>(next));
       next = next->getNextNode())
    if (isa<BlockDotOp>(next))
      last = next;
  auto stretch = llvm::make_range(op->getIterator(), ++last->getIterator());
  SmallVector<Value> results;
  for (Operation &inner : stretch)
    for (Value result : inner.getResults())
      if (llvm::any_of(result.getUsers(), [&](Operation *user) {
            return user->getBlock() != op->getBlock() ||
                   last->isBeforeInBlock(user);
          }))
        results.push_back(result);

  auto convertAll = [&](bool smallScales) {
    define(op, widen(b, op, tile(op.getValues()), &tile(op.getScales()),
                     smallScales));
    for (Operation &inner : llvm::drop_begin(stretch))
      convert(&inner);
    return flatten(results, results);
  };
  SmallVector<Value> guesses = convertAll(true);
  auto branch = scf::IfOp::create(b, flatTypes(results), largeScales,
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, guesses);
  b.setInsertionPointToStart(branch.thenBlock());
  // Reading the operands again frees their registers in the meantime.
  for (Operation *read = op->getPrevNode(); isa_and_present<SharedLoadOp>(read);
       read = read->getPrevNode())
    if (read->hasOneUse() && *read->user_begin() == op)
      convert(read);
  branch.walk([](LLVM::LoadOp read) { read.setVolatile_(true); });
  scf::YieldOp::create(b, convertAll(false));
  unflatten(results, branch.getResults());
  return last;
}

void LaneConverter::convertBody(Block &block) {
  for (Operation *op = &block.front(); op; op = op->getNextNode()) {
    b.setLoc(op->getLoc());
    auto scaled = dyn_cast<WidenOp>(op);
    if (Value large = scaled && scaled.getScales()
                          ? hasLargeScales(b, scaled, tile(scaled.getScales()))
                          : nullptr)
      op = speculate(scaled, large);
    else
      convert(op);
  }
}

// Rewrites the block's program as one lane's.
//
// The kernel is rebuilt op by op. Scalars carry over as they are, and a tile
// becomes the list of elements that a lane holds.

#include "LaneConverter.h"

#include <map>

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_CONVERTTOLANESPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

void LaneConverter::define(Value value,
                           function_ref<Element(uint32_t)> elementAt) {
  LaneTile made(value.getType());
  for (auto [reg, element] : llvm::enumerate(made.elements))
    element = elementAt(made.layout.indexOf(reg));
  define(value, std::move(made));
}

/// A tile of one element that every thread holds.
Type LaneConverter::singleton(Type scalar) const {
  return withLayout(RankedTensorType::get({1}, scalar),
                    dealBits({}, 0, b.config.block));
}

GlobalAccess LaneConverter::accessTo(Value viewValue, ValueRange indices) {
  auto view = viewValue.getDefiningOp<ViewOp>();
  GlobalAccess access{scalars.lookup(view.getBase()),
                      flatten(view.getSizes()),
                      flatten(view.getStrides()),
                      view.getAlign(),
                      {}};
  // This changes nothing, but shows that the edge cuts no piece.
  if (auto multiple = view->getAttrOfType<IntegerAttr>(multipleAttrName))
    access.sizes.back() =
        b.mask(access.sizes.back(), -multiple.getValue().getZExtValue());
  for (Value index : indices)
    if (isTile(index))
      access.indices.push_back(&tile(index));
    else
      access.indices.push_back(scalars.lookup(index));
  access.isWritten =
      isWrittenIn(view->getParentOfType<func::FuncOp>(), view.getBase());
  return access;
}

SharedSlot LaneConverter::slotOf(Value buffer, Value slot) {
  auto alloc = buffer.getDefiningOp<AllocOp>();
  Value memory = LLVM::AddressOfOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext(), 3), sharedMemoryName);
  Value start = b.offsetBy(
      memory, b.with<arith::MulIOp>(slot ? scalars.lookup(slot) : b.word(0),
                                    slotBytes(alloc.getType())));
  return {alloc.getType(), b.offsetBy(start, alloc.getOffset().value_or(0)),
          isReadByGroups(buffer)};
}

static Value cloneOn(OpBuilder &b, Operation *op, ValueRange operands,
                     Type type) {
  Operation *copy = b.cloneWithoutRegions(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

void LaneConverter::convertInPairs(Operation *op) {
  LaneTile made(op->getResult(0).getType());
  for (size_t reg = 0; reg < made.elements.size(); reg += 2) {
    SmallVector<Value> pairs =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) {
          return b.vectorOf({tile(operand).elements[reg].value,
                             tile(operand).elements[reg + 1].value});
        });
    SmallVector<Value> results =
        b.scalarsOf(cloneOn(b, op, pairs, pairs.front().getType()));
    made.elements[reg] = {results[0]};
    made.elements[reg + 1] = {results[1]};
  }
  define(op->getResult(0), std::move(made));
}

void LaneConverter::convertElementwise(Operation *op) {
  Value result = op->getResult(0);
  if (b.target.pairs(NumberFormat::F32) &&
      isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op) &&
      layoutOf(result.getType()).numRegisters() > 1)
    return convertInPairs(op);
  // Broadcast operands make many elements equal.
  std::map<SmallVector<void *>, Value> made;
  define(result, [&](uint32_t index) {
    SmallVector<Value> operands =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) {
          return isTile(operand) ? tile(operand).at(index).value
                                 : scalars.lookup(operand);
        });
    Value &scalar = made[llvm::map_to_vector(
        operands, [](Value value) { return value.getAsOpaquePointer(); })];
    if (!scalar)
      scalar = cloneOn(b, op, operands, getElementTypeOrSelf(result));
    return Element{scalar};
  });
}

/// When `whole`, all of `source` is reduced to one value.
LaneTile LaneConverter::toReduce(Value source, bool whole) {
  LaneTile values = tile(source);
  // Some element is over a limit just when the largest is.
  auto compare = source.getDefiningOp<arith::CmpFOp>();
  auto limit = compare ? compare.getRhs().getDefiningOp<SplatOp>() : nullptr;
  if (limit && whole && compare.getPredicate() == arith::CmpFPredicate::OGT) {
    LaneTile excess = tile(compare.getLhs());
    // A row's largest is found ahead of subtracting the row's own number.
    auto difference = compare.getLhs().getDefiningOp<arith::SubFOp>();
    auto rows = difference && b.config.warpSpecialize
                    ? difference.getRhs().getDefiningOp<BroadcastOp>()
                    : nullptr;
    if (rows && rows.getAxis() == 1) {
      uint32_t columns = reducedBits(source.getType(), 1);
      excess.elements =
          reduceInLane(b, ReduceKind::Max, tile(difference.getLhs()), columns);
      llvm::erase_if(excess.layout.registers,
                     [&](uint32_t base) { return base & columns; });
      for (auto [top, own] :
           llvm::zip(excess.elements, tile(rows.getSource()).elements))
        top.value = arith::SubFOp::create(b, top.value, own.value);
    }
    Value largest = reduceInLane(b, ReduceKind::Max, excess, ~0u).front().value;
    values.layout.registers.clear();
    values.elements = {{arith::CmpFOp::create(
        b, compare.getPredicate(), largest, scalars.lookup(limit.getValue()))}};
  }
  return values;
}

void LaneConverter::convertBarrier(BarrierOp barrier) {
  if (Value flags = barrier.getFlags(); flags && isTile(flags))
    scalars.map(flags,
                reduceInLane(b, ReduceKind::Any, toReduce(flags, true), ~0u)
                    .front()
                    .value);
  b.clone(*barrier, scalars);
  // A vote of the warp makes it known that all lanes have the same answer.
  if (Value any = barrier.getAny())
    scalars.map(any, VoteOp::create(b, scalars.lookup(any)).getResult());
}

/// The tile of bf16 whose magnitudes `source` holds, if each of its words is
/// reduced to one value.
static Value sizesOfPairs(Value source, uint32_t reduced) {
  auto sizes = source.getDefiningOp<math::AbsFOp>();
  auto extend =
      sizes ? sizes.getOperand().getDefiningOp<arith::ExtFOp>() : nullptr;
  Bases registers = layoutOf(source.getType()).registers;
  return extend && formatOf(extend.getIn().getType()) == NumberFormat::BF16 &&
                 !registers.empty() && (registers.front() & reduced)
             ? extend.getIn()
             : nullptr;
}

void LaneConverter::convertReduce(Operation *op, ReduceKind kind, Value source,
                                  std::optional<uint32_t> axis) {
  uint32_t reduced = reducedBits(source.getType(), axis);
  Value narrow = sizesOfPairs(source, reduced);
  SmallVector<Element> results = reduceInWarp(
      b, kind,
      narrow && kind == ReduceKind::Max && b.target.pairs(NumberFormat::BF16)
          ? largestSizesInLane(b, tile(narrow), reduced)
          : toReduce(source, !axis),
      reduced);

  Value result = op->getResult(0);
  if (isTile(result)) {
    LaneTile made(result.getType());
    made.elements = results;
    return define(result, std::move(made));
  }
  if (kind != ReduceKind::Any) {
    SmallVector<Value> words = b.pack(results, result.getType());
    for (Value &word : words)
      word = UniformOp::create(b, word);
    results = b.unpack(words, result.getType(), 1);
  }
  scalars.map(result, results.front().value);
}

void LaneConverter::convertGroupDot(GroupDotOp dot) {
  GroupOperand lhs = isTile(dot.getLhs())
                         ? GroupOperand(&tile(dot.getLhs()))
                         : slotOf(dot.getLhs(), dot.getLhsSlot());
  LaneTile sums = dot.isSwapped()
                      ? multiplySwapped(b, dot, std::get<SharedSlot>(lhs),
                                        tile(dot.getRhs()), tile(dot.getAcc()),
                                        optionalTile(dot.getScales()))
                      : multiplyInGroups(b, dot, lhs,
                                         slotOf(dot.getRhs(), dot.getRhsSlot()),
                                         tile(dot.getAcc()));
  if (!dot.getAsync() && !dot.getScales())
    awaitDots(b, sums);
  define(dot, std::move(sums));
}

void LaneConverter::convertAwaitDots(AwaitDotsOp await) {
  auto sums = llvm::map_to_vector<1>(await.getSums(),
                                     [&](Value sum) { return tile(sum); });
  awaitDots(b, sums);
  for (auto [result, sum] : llvm::zip(await.getResults(), sums))
    define(result, sum);
}

void LaneConverter::convertSignalOp(Operation *op) {
  const Signals &own = signals.at(op->getOperand(0));
  if (isa<NextSlotOp>(op))
    return scalars.map(op->getResult(0), own.nextSlot());
  Value slot = scalars.lookup(op->getOperand(1));
  TypeSwitch<Operation *>(op)
      .Case([&](AcquireOp) { own.acquire(slot); })
      .Case([&](CommitToOp commit) { own.commit(commit, slot); })
      .Case([&](AwaitOp) { own.await(slot); })
      .Case([&](ReleaseOp) { own.release(slot); });
}

void LaneConverter::convertLoad(LoadOp load) {
  GlobalAccess access = accessTo(load.getView(), load.getIndices());
  if (isTile(load))
    return define(load, loadGlobal(b, access, load.getType()));
  // A narrow scalar is extended at once, and is only held for that.
  LaneTile value = loadGlobal(b, access, singleton(load.getType()));
  scalars.map(load.getResult(),
              (storageBits(value.type) < 32
                   ? extendToF32(b, value.elements, load.getType())
                   : value.elements)
                  .front()
                  .value);
}

void LaneConverter::convertStore(StoreOp store) {
  GlobalAccess access = accessTo(store.getView(), store.getIndices());
  Value value = store.getValue();
  if (isTile(value))
    return storeGlobal(b, access, tile(value));
  LaneTile single(singleton(value.getType()));
  single.elements = {{scalars.lookup(value)}};
  storeGlobal(b, access, single);
}

void LaneConverter::convert(Operation *op) {
  Value result = op->getNumResults() ? op->getResult(0) : nullptr;
  TypeSwitch<Operation *>(op)
      .Case([](ViewOp) {})
      .Case([&](AllocOp alloc) {
        if (holdsSignals(alloc))
          signals.try_emplace(alloc, b, alloc, slotOf(alloc, nullptr).start);
      })
      .Case([&](BarrierOp barrier) { convertBarrier(barrier); })
      .Case([&](scf::ForOp loop) { convertLoop(loop); })
      .Case([&](scf::IfOp branch) { convertBranch(branch); })
      .Case([&](PartitionOp partition) { convertPartition(partition); })
      .Case([&](scf::YieldOp yield) {
        scf::YieldOp::create(b, flatten(yield.getOperands(),
                                        yield->getParentOp()->getResults()));
      })
      .Case([&](SplatOp splat) {
        define(result, [&](uint32_t) {
          return Element{scalars.lookup(splat.getValue())};
        });
      })
      .Case([&](AnyElementOp any) {
        scalars.map(result, tile(any.getSource()).elements.front().value);
      })
      .Case([&](RangeOp range) {
        Value own = b.createOrFold<arith::AddIOp>(
            b.ofThread(layoutOf(range.getType()).threads()),
            scalars.lookup(range.getStart()));
        define(result, [&](uint32_t index) {
          return Element{b.with<arith::AddIOp>(own, index)};
        });
      })
      .Case([&](BroadcastOp broadcast) {
        TileShape shape = shapeOf(result.getType());
        define(result, [&](uint32_t index) {
          return tile(broadcast.getSource())
              .at(shape.dropAxis(index, broadcast.getAxis()));
        });
      })
      .Case<ReshapeOp, TransposeTileOp>([&](auto renumbering) {
        TileShape shape = shapeOf(result.getType());
        define(result, [&](uint32_t index) {
          return tile(renumbering.getSource())
              .at(isa<ReshapeOp>(op) ? index : shape.transpose(index));
        });
      })
      .Case([&](arith::ExtFOp extend) {
        if (!isTile(result))
          return scalars.map(result, scalars.lookup(extend.getIn()));
        LaneTile made(result.getType());
        made.elements = extendToF32(b, tile(extend.getIn()).elements,
                                    tile(extend.getIn()).elementType());
        define(result, std::move(made));
      })
      .Case([&](arith::TruncFOp round) {
        if (!isTile(result))
          return scalars.map(
              result, truncateTo(b, Element{scalars.lookup(round.getIn())},
                                 result.getType())
                          .front()
                          .value);
        LaneTile made(result.getType());
        made.elements =
            truncateTo(b, tile(round.getIn()).elements, made.elementType());
        define(result, std::move(made));
      })
      .Case([&](WidenOp convert) {
        define(result,
               widen(b, convert, tile(convert.getValues()),
                     optionalTile(convert.getScales()), /*smallScales=*/false));
      })
      .Case([&](BlockDotOp dot) {
        auto factors = llvm::map_to_vector(
            dot.getFactors(), [&](Value each) { return optionalTile(each); });
        define(result, multiply(b, dot, tile(dot.getLhs()), tile(dot.getRhs()),
                                tile(dot.getAcc()), factors));
      })
      .Case([&](GroupDotOp dot) { convertGroupDot(dot); })
      .Case([&](AwaitDotsOp await) { convertAwaitDots(await); })
      .Case([&](AnyInRowsOp vote) {
        Element any = reduceInLane(b, ReduceKind::Any,
                                   toReduce(vote.getFlags(), true), ~0u)
                          .front();
        scalars.map(result, VoteOp::create(b, any.value).getResult());
      })
      .Case([&](ColumnOp column) {
        define(result, [&](uint32_t index) {
          return tile(column.getSource())
              .at(index * columnsOf(column.getSource()) + column.getColumn());
        });
      })
      .Case([&](FoldColumnsOp fold) {
        LaneTile made(result.getType());
        made.elements =
            reduceInLane(b, fold.getKind(), tile(fold.getSource()),
                         reducedBits(fold.getSource().getType(), 1));
        define(result, std::move(made));
      })
      .Case<ReduceOp, ReduceInWarpOp>([&](auto reduce) {
        convertReduce(op, reduce.getKind(), reduce.getSource(),
                      reduce.getAxis());
      })
      .Case([&](ConvertLayoutOp convert) {
        define(result,
               convertInWarp(b, tile(convert.getSource()), result.getType()));
      })
      .Case([&](LoadOp load) { convertLoad(load); })
      .Case([&](StoreOp store) { convertStore(store); })
      .Case([&](BlockArriveOp arrive) {
        Value last = arriveAt(b, accessTo(arrive.getView(), arrive.getIndex()),
                              scalars.lookup(arrive.getCount()));
        define(result, [&](uint32_t) { return Element{last}; });
      })
      .Case([&](SharedLoadOp load) {
        define(result, loadShared(b, slotOf(load.getBuffer(), load.getSlot()),
                                  result.getType()));
      })
      .Case([&](SharedStoreOp store) {
        storeShared(b, slotOf(store.getBuffer(), store.getSlot()),
                    tile(store.getValue()));
      })
      .Case([&](CopyOp copy) {
        copyToShared(b, accessTo(copy.getView(), copy.getIndices()),
                     slotOf(copy.getBuffer(), copy.getSlot()), copy.getBytes(),
                     copy.getEnabled() ? scalars.lookup(copy.getEnabled())
                                       : b.flag(true));
      })
      .Case([&](PrefetchOp prefetch) {
        prefetchGlobal(b, accessTo(prefetch.getView(), prefetch.getIndices()),
                       prefetch.getTile());
      })
      .Case([&](BulkCopyOp copy) {
        copyInBulk(
            b, copy, flatten(copy.getFirst()),
            slotOf(copy.getBuffer(), copy.getSlot()),
            signals.at(copy.getSignals()).full(scalars.lookup(copy.getSlot())));
      })
      .Case<NextSlotOp, AcquireOp, CommitToOp, AwaitOp, ReleaseOp>(
          [&](auto) { convertSignalOp(op); })
      .Case([&](WaitOp wait) {
        WaitOp::create(b, ValueRange(), wait.getGroups(), wait.getCopies());
      })
      .Default([&](Operation *) {
        if (result && isTile(result))
          convertElementwise(op);
        else
          b.clone(*op, scalars);
      });
}

static bool crossesWarps(Operation *op) {
  if (auto convert = dyn_cast<ConvertLayoutOp>(op))
    return LayoutChange(layoutOf(convert.getSource().getType()),
                        layoutOf(convert.getType()))
        .crossesWarps;
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && crossesWarps(reduce, layoutOf(reduce.getSource().getType()));
}

static LogicalResult requireExchanges(func::FuncOp kernel) {
  for (Operation *op : collect<Operation *>(kernel))
    if (crossesWarps(op))
      return op->emitOpError("crosses warps; run mla-expand-exchanges first");
  return success();
}

/// Declares the memory that lanes refer to by name, and what a launch needs.
static LogicalResult declareMemory(func::FuncOp kernel,
                                   const GpuConfig &config) {
  unsigned sharedBytes = 0;
  for (AllocOp alloc : collect<AllocOp>(kernel)) {
    if (!alloc.getOffset() || !alloc.getType().getTile().getEncoding())
      return alloc.emitOpError(
          "has no layout or no offset; run mla-choose-swizzles and "
          "mla-allocate-shared first");
    sharedBytes = std::max(sharedBytes,
                           *alloc.getOffset() + slotBytes(alloc.getType()) *
                                                    alloc.getType().getSlots());
  }
  ImplicitLocOpBuilder b(kernel.getLoc(), kernel);
  auto bytes = [&](unsigned count) {
    return LLVM::LLVMArrayType::get(b.getI8Type(), count);
  };
  // Lanes start at either of the page's first two vectors.
  unsigned zeros = zeroPageBytes + 32;
  LLVM::GlobalOp::create(b, bytes(zeros), /*isConstant=*/true,
                         LLVM::Linkage::Internal, zeroPageName,
                         b.getStringAttr(std::string(zeros, '\0')),
                         /*alignment=*/16, /*addrSpace=*/1);
  LLVM::GlobalOp::create(b, bytes(sharedBytes), /*isConstant=*/false,
                         LLVM::Linkage::Internal, sharedMemoryName, Attribute(),
                         sharedAlignment, /*addrSpace=*/3);
  return success();
}

namespace {
struct ConvertToLanes
    : KernelPass<mla::impl::ConvertToLanesPassBase<ConvertToLanes>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (failed(requireLayouts(kernel, config)) ||
        failed(declareMemory(kernel, config)) ||
        failed(requireExchanges(kernel)))
      return failure();
    OpBuilder b(kernel);
    SmallVector<Type> arguments(kernel.getArgumentTypes());
    llvm::replace(arguments, Type(PtrType::get(b.getContext())),
                  Type(LLVM::LLVMPointerType::get(b.getContext(), 1)));
    auto result = func::FuncOp::create(b, kernel.getLoc(), kernel.getName(),
                                       b.getFunctionType(arguments, {}));
    result.addEntryBlock();
    LaneConverter converter(result, config);
    converter.scalars.map(kernel.getArguments(), result.getArguments());
    converter.convertBody(kernel.front());
    kernel.erase();
    eraseDeadOps(result);
    result.walk(interleaveBatches);
    if (config.target->countedAccesses)
      result.walk(readAhead);
    return success();
  }
};
} // namespace

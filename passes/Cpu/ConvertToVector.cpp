// Turns a tile kernel into a function of scalars, stack buffers and loops.
//
// The new function is built beside the old one, op by op. Fusion says which
// tiles are kept in buffers. Branches and loops carry only scalars; a tile that
// they yield is written to a buffer that was chosen beforehand.

#include "Fusion.h"
#include "MatrixProduct.h"
#include "Reduction.h"
#include "RowReader.h"

#include "../Tile/Language.h"

#include "mla/Passes/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/TargetParser/Host.h"

namespace mla {
#define GEN_PASS_DEF_CONVERTMLATOVECTORPASS
#include "mla/Passes/CpuPasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;
using namespace mla::cpu;

static constexpr int64_t maxStackBytes = 1 << 20;
static constexpr unsigned gridAxes = 3;

static SmallVector<Value> scalarsAmong(ValueRange values) {
  return llvm::filter_to_vector(values, std::not_fn(isTile));
}

namespace {

class KernelLowering {
public:
  KernelLowering(func::FuncOp kernel, Block *entry, int64_t lanes)
      : b(entry, lanes), fusion(kernel),
        programIds(entry->getArguments().take_back(gridAxes)) {
    lowered.scalars.map(kernel.getArguments(), entry->getArguments());
  }

  /// Lowers all but the terminator.
  void lower(Block &block) {
    for (Operation &op : block.without_terminator())
      lowerAny(&op);
  }

  VectorBuilder b;

private:
  void lowerAny(Operation *op);
  void lowerScalar(Operation *op);
  void lower(StoreOp op);
  void lower(DotOp op);
  void lower(ReshapeOp op);
  void lower(scf::ForOp op);
  void lower(scf::IfOp op);
  void lowerBody(Block &body, Block &newBody, ArrayRef<Buffer> targets);

  SmallVector<Value> newScalarsAmong(ValueRange values) const {
    return llvm::map_to_vector(scalarsAmong(values), [&](Value scalar) {
      return lowered.scalars.lookup(scalar);
    });
  }
  Buffer allocateFor(Value tile) {
    return b.allocate(Shape::of(tile), laneType(tile.getType()));
  }
  Buffer bufferFor(Value tile, Operation *op, ValueRange candidates);
  Buffer transposedCopy(Value tile);
  Buffer transposedCopy(Value tile, Operation *user);
  void write(Value tile, const Buffer &target);
  void writeAll(ValueRange tiles, ArrayRef<Buffer> targets);
  void bind(ValueRange values, ValueRange scalars, ArrayRef<Buffer> buffers);

  Fusion fusion;
  LoweredValues lowered;
  /// The program's id, then the grid.
  ValueRange programIds;
};

} // namespace

/// Takes over the buffer of a candidate that `op` is the last to read.
Buffer KernelLowering::bufferFor(Value tile, Operation *op,
                                 ValueRange candidates) {
  for (Value candidate : candidates)
    if (candidate.getType() == tile.getType() && fusion.diesAt(candidate, op))
      return lowered.buffers.at(candidate);
  return allocateFor(tile);
}

void KernelLowering::write(Value tile, const Buffer &target) {
  if (lowered.buffers.lookup(tile).base == target.base)
    return;
  int64_t width = readWidth(b, lowered, tile);
  b.loop(0, target.shape.rows, 1, [&](Value row) {
    RowReader reader(b, lowered, tile, row);
    b.loop(0, target.shape.columns, width, [&](Value column) {
      b.write(target, row, column, reader.read(column, width));
    });
  });
}

/// Writes all tiles as if at once. One whose target a later tile still reads is
/// set aside until the end.
void KernelLowering::writeAll(ValueRange tiles, ArrayRef<Buffer> targets) {
  SmallVector<std::pair<Buffer, Buffer>> setAside;
  for (auto [nth, target] : llvm::enumerate(targets)) {
    Value base = target.base;
    auto livesInTarget = [&](Value source) {
      return lowered.buffers.lookup(source).base == base;
    };
    Buffer first = target;
    if (!livesInTarget(tiles[nth]) &&
        llvm::any_of(fusion.sourcesOf(tiles.drop_front(nth + 1)),
                     livesInTarget))
      first = setAside.emplace_back(allocateFor(tiles[nth]), target).first;
    write(tiles[nth], first);
  }
  for (const std::pair<Buffer, Buffer> &move : setAside)
    b.fill(move.second, [&](Value row, Value column, int64_t width) {
      return b.read(move.first, row, column, width);
    });
}

void KernelLowering::bind(ValueRange values, ValueRange scalars,
                          ArrayRef<Buffer> buffers) {
  lowered.scalars.map(scalarsAmong(values), scalars);
  for (auto [tile, buffer] :
       llvm::zip(llvm::make_filter_range(values, isTile), buffers))
    lowered.buffers[tile] = buffer;
}

void KernelLowering::lowerBody(Block &body, Block &newBody,
                               ArrayRef<Buffer> targets) {
  OpBuilder::InsertionGuard guard(b);
  newBody.clear();
  b.setInsertionPointToEnd(&newBody);
  lower(body);
  ValueRange yielded = body.getTerminator()->getOperands();
  writeAll(llvm::filter_to_vector(yielded, isTile), targets);
  scf::YieldOp::create(b, newScalarsAmong(yielded));
}

void KernelLowering::lower(scf::ForOp op) {
  SmallVector<Buffer> carried;
  for (Value first : llvm::make_filter_range(op.getInitArgs(), isTile))
    write(first, carried.emplace_back(allocateFor(first)));
  const IRMapping &scalars = lowered.scalars;
  auto loop = scf::ForOp::create(
      b, scalars.lookup(op.getLowerBound()), scalars.lookup(op.getUpperBound()),
      scalars.lookup(op.getStep()), newScalarsAmong(op.getInitArgs()), nullptr,
      op.getUnsignedCmp());
  lowered.scalars.map(op.getOperation(), loop.getOperation());
  bind(op.getBody()->getArguments(), loop.getBody()->getArguments(), carried);
  lowerBody(*op.getBody(), *loop.getBody(), carried);
  bind(op.getResults(), loop.getResults(), carried);
}

void KernelLowering::lower(scf::IfOp op) {
  // A branch that passes a tile through unchanged should not have to copy it.
  SmallVector<Buffer> targets;
  DenseSet<Value> offered;
  for (OpResult result : llvm::make_filter_range(op.getResults(), isTile)) {
    SmallVector<Value> passed;
    for (scf::YieldOp yield : {op.elseYield(), op.thenYield()}) {
      Value tile = yield.getOperand(result.getResultNumber());
      if (lowered.buffers.contains(tile) && offered.insert(tile).second)
        passed.push_back(tile);
    }
    targets.push_back(bufferFor(result, op, passed));
  }

  SmallVector<Value> scalars = scalarsAmong(op.getResults());
  auto branch = scf::IfOp::create(b, ValueRange(scalars).getTypes(),
                                  lowered.scalars.lookup(op.getCondition()),
                                  op.elseBlock() != nullptr);
  lowerBody(*op.thenBlock(), *branch.thenBlock(), targets);
  if (op.elseBlock())
    lowerBody(*op.elseBlock(), *branch.elseBlock(), targets);
  bind(op.getResults(), branch.getResults(), targets);
}

Buffer KernelLowering::transposedCopy(Value tile) {
  Buffer turned = lowered.buffers.at(tile).transposed();
  Buffer copy = b.allocate(turned.shape, turned.element);
  b.fill(copy, [&](Value row, Value column, int64_t width) {
    return b.read(turned, row, column, width);
  });
  return copy;
}

/// The copy is made outside the loops in which `tile` does not change.
Buffer KernelLowering::transposedCopy(Value tile, Operation *user) {
  OpBuilder::InsertionGuard guard(b);
  if (Operation *loop = outermostLoopSince(tile, user))
    b.setInsertionPoint(lowered.scalars.lookup(loop));
  return transposedCopy(tile);
}

/// Vectors run along the result's rows, so a transposed dot has to turn one of
/// its operands. That is the one outside the loop, or else the smaller.
static bool turnsLhs(DotOp op) {
  auto cost = [&](Value tile) {
    return std::pair(!outermostLoopSince(tile, op), Shape::of(tile).rows);
  };
  return op.getTransposed() && cost(op.getLhs()) < cost(op.getRhs());
}

void KernelLowering::lower(DotOp op) {
  SetVector<Value> reusable = fusion.sourcesOf(op.getAcc());
  reusable.remove(op.getLhs());
  reusable.remove(op.getRhs());
  Buffer result = bufferFor(op, op, reusable.getArrayRef());
  Buffer rhs = lowered.buffers.at(op.getRhs());
  write(op.getAcc(), result);
  if (turnsLhs(op)) {
    Buffer turned = b.allocate(result.transposed().shape, result.element);
    MatrixProduct{rhs, transposedCopy(op.getLhs(), op), turned}.build(b);
    b.fill(result, [&](Value row, Value column, int64_t width) {
      Value acc = b.read(result, row, column, width);
      return b.add(acc, b.read(turned.transposed(), row, column, width));
    });
  } else {
    if (op.getTransposed())
      rhs = transposedCopy(op.getRhs(), op);
    MatrixProduct{lowered.buffers.at(op.getLhs()), rhs, result,
                  /*accumulate=*/true}
        .build(b);
  }
  lowered.buffers[op] = result;
}

void KernelLowering::lower(ReshapeOp op) {
  Buffer source = lowered.buffers.at(op.getSource()), result = allocateFor(op);
  int64_t width = std::min(b.widthFor(source.shape), b.widthFor(result.shape));
  b.loop(0, op.getType().getNumElements(), width, [&](Value at) {
    auto row = [&](const Buffer &buffer) {
      return b.with<arith::DivUIOp>(at, buffer.shape.columns);
    };
    auto column = [&](const Buffer &buffer) {
      return b.with<arith::RemUIOp>(at, buffer.shape.columns);
    };
    b.write(result, row(result), column(result),
            b.read(source, row(source), column(source), width));
  });
  lowered.buffers[op] = result;
}

void KernelLowering::lower(StoreOp op) {
  Value value = op.getValue();
  Shape shape = Shape::of(value);
  auto access = [&](Value entry) {
    return accessAt(b, lowered, op.getView(), op.getIndices(), entry);
  };
  b.loop(0, shape.rows, 1, [&](Value row) {
    RowReader reader(b, lowered, value, row);
    if (runsAlongView(value.getType(), op.getIndices()))
      return access(row).storeRow(shape.columns, [&](Value column) {
        return reader.read(column, b.widthFor(shape));
      });
    b.loop(0, shape.columns, 1, [&](Value entry) {
      Value element = reader.read(entry, 1);
      access(entry).storeElement(element);
    });
  });
}

void KernelLowering::lowerScalar(Operation *op) {
  using Values = VectorBuilder::Values;
  Values results = TypeSwitch<Operation *, Values>(op)
                       .Case([&](ProgramIdOp id) {
                         return Values{programIds[id.getAxis()]};
                       })
                       .Case([&](LoadOp load) {
                         return Values{accessAt(b, lowered, load.getView(),
                                                load.getIndices(), b.index(0))
                                           .loadElement()};
                       })
                       .Default([&](Operation *) {
                         return buildElementwise(
                             b, op, newScalarsAmong(op->getOperands()), 1);
                       });
  lowered.scalars.map(op->getResults(), results);
}

void KernelLowering::lowerAny(Operation *op) {
  b.setLoc(op->getLoc());
  TypeSwitch<Operation *>(op)
      // Accesses look through a view, and launches on the cpu do not overlap.
      .Case<ViewOp, AwaitPreviousOp>([](auto) {})
      .Case<StoreOp, DotOp, ReshapeOp, scf::ForOp, scf::IfOp>(
          [&](auto known) { lower(known); })
      .Case([&](TransposeTileOp turn) {
        Buffer copy = transposedCopy(turn.getSource());
        lowered.buffers[turn] = copy;
      })
      .Case([&](ArriveOp arrive) {
        ViewAccess counter = accessAt(b, lowered, arrive.getView(),
                                      arrive.getIndex(), b.index(0));
        Value count = lowered.scalars.lookup(arrive.getCount());
        lowered.scalars.map(arrive.getResult(), counter.arrive(count));
      })
      .Case([&](ReduceOp reduce) { lowerReduction(b, lowered, reduce); })
      .Default([&](Operation *) {
        Value tile = op->getResult(0);
        if (!isTile(tile))
          return lowerScalar(op);
        if (fusion.isFused(tile))
          return;
        // Only the last result may overwrite what all of them read.
        SetVector<Value> sources = fusion.sourcesOf(op->getOperands());
        // A scale may be read after its own column has been written.
        if (auto dequantize = dyn_cast<DequantizeOp>(op))
          sources.remove(dequantize.getScales());
        for (Value result : op->getResults()) {
          Buffer buffer = result == op->getResults().back()
                              ? bufferFor(result, op, sources.getArrayRef())
                              : allocateFor(result);
          write(result, buffer);
          lowered.buffers[result] = buffer;
        }
      });
}

static int64_t lanesFor(ModuleOp module) {
  if (auto params = module->getAttrOfType<DictionaryAttr>(paramsAttrName))
    if (auto lanes = params.getAs<IntegerAttr>("cpu_lanes"))
      return lanes.getValue().trySExtValue().value_or(0);
  llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
  if (features.lookup("avx512f"))
    return 16;
  return features.lookup("avx") ? 8 : 4;
}

static LogicalResult convert(func::FuncOp kernel, int64_t lanes) {
  OpBuilder builder(kernel);
  SmallVector<Type> types(kernel.getArgumentTypes());
  llvm::replace(types, Type(builder.getType<PtrType>()),
                Type(builder.getType<LLVM::LLVMPointerType>()));
  types.append(gridAxes, builder.getI32Type());
  auto function =
      func::FuncOp::create(builder, kernel.getLoc(), kernel.getName(),
                           builder.getFunctionType(types, {}));

  KernelLowering lowering(kernel, function.addEntryBlock(), lanes);
  lowering.lower(kernel.front());
  func::ReturnOp::create(lowering.b);
  kernel.erase();
  if (int64_t bytes = lowering.b.getStackBytes(); bytes > maxStackBytes)
    return emitError(function.getLoc())
           << "the tiles need " << bytes << " bytes of stack, but the cpu "
           << "target allows " << maxStackBytes << "; use smaller tiles";
  return success();
}

namespace {

struct ConvertToVector
    : mla::impl::ConvertMlaToVectorPassBase<ConvertToVector> {
  void runOnOperation() override {
    int64_t lanes = lanesFor(getOperation());
    if (!llvm::is_contained({4, 8, 16}, lanes)) {
      emitError(getOperation().getLoc())
          << "parameter 'cpu_lanes' must be 4, 8 or 16, but is " << lanes;
      return signalPassFailure();
    }
    for (func::FuncOp kernel :
         llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (failed(checkDecomposed(kernel)) || failed(checkSplit(kernel)) ||
          failed(convert(kernel, lanes)))
        return signalPassFailure();
  }
};

} // namespace

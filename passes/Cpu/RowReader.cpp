// Computes a row of a tile, run by run, through the ops that are fused into it.

#include "RowReader.h"

#include "Fusion.h"
#include "NarrowFloats.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mla;
using namespace mla::cpu;

VectorBuilder::Values cpu::buildElementwise(VectorBuilder &b, Operation *op,
                                            ValueRange operands,
                                            int64_t width) {
  if (auto extend = dyn_cast<arith::ExtFOp>(op))
    return {widen(b, operands[0], getElementTypeOrSelf(extend.getIn()))};
  if (auto round = dyn_cast<arith::TruncFOp>(op))
    return {roundTo(b, operands[0], getElementTypeOrSelf(round.getOut()))};
  SmallVector<Type> types;
  for (Type type : op->getResultTypes())
    types.push_back(runType(laneType(type), width));
  return clone(b, op, types, operands)->getResults();
}

/// One run of a tile of rank 1, or a scalar as it is.
static Value readEntries(VectorBuilder &b, const LoweredValues &lowered,
                         Value value, Value first, int64_t width) {
  return RowReader(b, lowered, value, b.index(0)).read(first, width);
}

ViewAccess cpu::accessAt(VectorBuilder &b, const LoweredValues &lowered,
                         Value view, ValueRange indices, Value entry) {
  SmallVector<Value> scalars;
  for (Value index : indices)
    scalars.push_back(readEntries(b, lowered, index, entry, 1));
  return {b, view.getDefiningOp<ViewOp>(), lowered.scalars, scalars};
}

int64_t cpu::readWidth(const VectorBuilder &b, const LoweredValues &lowered,
                       Value tile) {
  if (!lowered.buffers.contains(tile)) {
    if (auto extend = tile.getDefiningOp<arith::ExtFOp>())
      return readWidth(b, lowered, extend.getIn());
    // Single elements are picked one by one, which is as fast as a gather.
    if (auto load = tile.getDefiningOp<LoadOp>();
        load && !runsAlongView(load.getType(), load.getIndices()))
      return 1;
  }
  return b.widthFor(Shape::of(tile));
}

RowReader::RowReader(VectorBuilder &b, const LoweredValues &lowered, Value tile,
                     Value row)
    : b(b), lowered(lowered), tile(tile), row(row) {
  prepare(tile);
}

void RowReader::prepare(Value value) {
  if (!isTile(value) || lowered.buffers.contains(value))
    return;
  Operation *op = value.getDefiningOp();
  if (auto load = dyn_cast<LoadOp>(op)) {
    if (runsAlongView(load.getType(), load.getIndices()))
      prepared[value] =
          accessAt(b, lowered, load.getView(), load.getIndices(), row)
              .openRow(Shape::of(value).columns);
  } else if (auto broadcast = dyn_cast<BroadcastOp>(op)) {
    if (broadcast.getAxis() == 1)
      prepared[value] = readEntries(b, lowered, broadcast.getSource(), row, 1);
  } else {
    for (Value operand : op->getOperands())
      prepare(operand);
  }
}

/// first, first + 1, ...
static Value countFrom(VectorBuilder &b, Value first, int64_t width) {
  if (width == 1)
    return first;
  auto steps = llvm::to_vector(llvm::seq(static_cast<int32_t>(width)));
  return b.make<arith::AddIOp>(
      b.splat(first, width),
      b.make<arith::ConstantOp>(b.getI32VectorAttr(steps)));
}

/// The scale of each block that a run of `op`'s result lies in.
Value RowReader::readScales(DequantizeOp op, Value column, int64_t width) {
  SmallVector<int32_t> order =
      scaleColumns(op.getScales().getType(), op.getOrder());
  int64_t length = Shape::of(op).columns / int64_t(order.size());
  int64_t count = llvm::divideCeilSigned(width, length);
  Value block = b.with<arith::DivUIOp>(column, length);
  if (!op.getOrder())
    return read(op.getScales(), block, count);

  Value first = b.index(0);
  for (int64_t bit = count; bit < int64_t(order.size()); bit *= 2)
    first = b.select(b.compare(arith::CmpIPredicate::ne,
                               b.with<arith::AndIOp>(block, bit), 0),
                     b.plus(first, order[bit] - order[0]), first);
  SmallVector<Value> scales;
  for (int32_t step : ArrayRef(order).take_front(count))
    scales.push_back(read(op.getScales(), b.plus(first, step), 1));
  return count == 1 ? scales.front()
                    : b.make<vector::FromElementsOp>(
                          runType(b.getF32Type(), count), scales);
}

Value RowReader::read(Value value, Value column, int64_t width) {
  if (!isTile(value))
    return b.splat(lowered.scalars.lookup(value), width);
  if (auto kept = lowered.buffers.find(value); kept != lowered.buffers.end())
    return b.read(kept->second, row, column, width);

  return TypeSwitch<Operation *, Value>(value.getDefiningOp())
      .Case([&](SplatOp op) { return read(op.getValue(), column, width); })
      .Case([&](RangeOp op) {
        Value skipped = b.make<arith::TruncIOp>(b.getI32Type(), column);
        Value start = lowered.scalars.lookup(op.getStart());
        return countFrom(b, b.make<arith::AddIOp>(start, skipped), width);
      })
      .Case([&](BroadcastOp op) {
        return op.getAxis() == 1
                   ? b.splat(prepared.at(value), width)
                   : readEntries(b, lowered, op.getSource(), column, width);
      })
      .Case([&](LoadOp op) {
        Value address = prepared.lookup(value);
        if (!address)
          return accessAt(b, lowered, op.getView(), op.getIndices(), column)
              .loadElement();
        return ViewAccess::loadRun(b, getElementTypeOrSelf(value), address,
                                   column, width);
      })
      .Case([&](DequantizeOp op) {
        Value scales = readScales(op, column, width);
        Value codes = read(op.getValues(), column, width);
        return b.multiply(codes, b.stretch(scales, width));
      })
      .Default([&](Operation *op) {
        SmallVector<Value> operands;
        for (Value operand : op->getOperands())
          operands.push_back(read(operand, column, width));
        unsigned nth = cast<OpResult>(value).getResultNumber();
        return buildElementwise(b, op, operands, width)[nth];
      });
}

// Reads and writes the memory behind a view, within its bounds.

#include "ViewAccess.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mla;
using namespace mla::cpu;
using arith::CmpIPredicate;

/// Nothing checks a view's base when the kernel runs, so nothing is assumed.
static constexpr unsigned anyAlignment = 1;

/// Rounds down.
static Value toBytes(VectorBuilder &b, Value elements, Type stored) {
  unsigned bits = stored.getIntOrFloatBitWidth();
  return bits == 4 ? b.with<arith::ShRSIOp>(elements, 1)
                   : b.with<arith::MulIOp>(elements, bits / 8);
}

static int64_t bytesIn(int64_t elements, Type stored) {
  return elements * stored.getIntOrFloatBitWidth() / 8;
}

ViewAccess::ViewAccess(VectorBuilder &b, ViewOp view, const IRMapping &scalars,
                       ValueRange indices)
    : b(b), stored(view.getType().getStoredType()),
      rowExists(b.make<arith::ConstantOp>(b.getBoolAttr(true))),
      start(scalars.lookup(view.getBase())) {
  auto extend = [&](Value value) {
    return b.make<arith::ExtSIOp>(b.getI64Type(), value);
  };
  for (auto [axis, index] : llvm::enumerate(indices)) {
    // An overflowing shift gives poison, which would void the check below.
    column = extend(b.make<LLVM::FreezeOp>(index));
    columnCount = b.with<arith::MaxSIOp>(
        extend(scalars.lookup(view.getSizes()[axis])), 0);
    if (axis + 1 == indices.size())
      break;
    rowExists = b.make<arith::AndIOp>(
        rowExists,
        b.make<arith::CmpIOp>(CmpIPredicate::ult, column, columnCount));
    Value stride = extend(scalars.lookup(view.getStrides()[axis]));
    start = b.advance(start, b.make<arith::MulIOp>(column, stride));
  }
  start = b.advance(start, toBytes(b, column, stored));
}

/// The element's address, or `spare` if it lies outside the view.
Value ViewAccess::elementOr(Value spare) {
  Value columnExists =
      b.make<arith::CmpIOp>(CmpIPredicate::ult, column, columnCount);
  return b.select(b.make<arith::AndIOp>(rowExists, columnExists), start, spare);
}

Value ViewAccess::loadElement() {
  Value zero = b.allocateBytes(sizeof(int64_t));
  LLVM::StoreOp::create(b, b.index(0), zero);
  return loadRun(b, stored, elementOr(zero), b.index(0), 1);
}

/// A run of lanes as it lies in memory.
static Value packRun(VectorBuilder &b, Value run, Type stored) {
  unsigned bits = stored.getIntOrFloatBitWidth();
  if (bits > 8)
    return run;
  if (bits == 4) {
    int64_t bytes = cast<VectorType>(run.getType()).getNumElements() / 2;
    Value pairs = b.make<LLVM::BitcastOp>(runType(b.getI32Type(), bytes), run);
    run = b.make<arith::OrIOp>(pairs, b.with<arith::ShRUIOp>(pairs, 12));
  }
  return b.make<arith::TruncIOp>(b.shaped(run, b.getI8Type()), run);
}

void ViewAccess::storeElement(Value element) {
  Value address = elementOr(b.allocateBytes(sizeof(int64_t)));
  LLVM::StoreOp::create(b, packRun(b, element, stored), address, anyAlignment);
}

Value ViewAccess::arrive(Value count) {
  Value spare = b.allocateBytes(sizeof(int32_t));
  Value others = b.with<arith::SubIOp>(count, 1);
  // Outside the view, a counter that is already past the end stands in.
  LLVM::StoreOp::create(b, count, spare);
  Value earlier = LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::uinc_wrap,
                                            elementOr(spare), others,
                                            LLVM::AtomicOrdering::acq_rel);
  return b.make<arith::CmpIOp>(CmpIPredicate::eq, earlier, others);
}

ViewAccess::Overlap ViewAccess::overlapWith(int64_t bytes) {
  Value first = toBytes(b, column, stored);
  Value begin =
      b.with<arith::MaxSIOp>(b.make<arith::SubIOp>(b.index(0), first), 0);
  Value end = b.with<arith::MinSIOp>(
      b.make<arith::SubIOp>(toBytes(b, columnCount, stored), first), bytes);
  Value size = b.make<arith::SubIOp>(end, begin);
  auto existsAnd = [&](Value condition) {
    return b.make<arith::AndIOp>(rowExists, condition);
  };
  Value isPartial =
      b.make<arith::AndIOp>(b.compare(CmpIPredicate::sgt, size, 0),
                            b.compare(CmpIPredicate::slt, size, bytes));
  return {existsAnd(b.compare(CmpIPredicate::eq, size, bytes)),
          existsAnd(isPartial), begin, size};
}

void ViewAccess::copyLastNibble(Value copy, int64_t bytes) {
  Value at = b.make<arith::SubIOp>(toBytes(b, columnCount, stored),
                                   toBytes(b, column, stored));
  Value isOdd =
      b.compare(CmpIPredicate::ne, b.with<arith::AndIOp>(columnCount, 1), 0);
  Value isInTile = b.compare(CmpIPredicate::ult, at, bytes);
  b.when(
      b.make<arith::AndIOp>(rowExists, b.make<arith::AndIOp>(isOdd, isInTile)),
      [&] {
        Value byte = b.make<LLVM::LoadOp>(b.getI8Type(), b.advance(start, at));
        LLVM::StoreOp::create(b, b.with<arith::AndIOp>(byte, 15),
                              b.advance(copy, at));
      });
}

Value ViewAccess::openRow(int64_t columns) {
  int64_t bytes = bytesIn(columns, stored);
  Overlap inside = overlapWith(bytes);
  Value copy = b.allocateBytes(bytes);
  b.when(b.compare(CmpIPredicate::eq, inside.isWhole, 0), [&] {
    LLVM::MemsetOp::create(b, copy,
                           b.make<arith::ConstantOp>(b.getI8IntegerAttr(0)),
                           b.index(bytes), /*isVolatile=*/false);
    b.when(inside.isPartial, [&] {
      LLVM::MemcpyOp::create(b, b.advance(copy, inside.begin),
                             b.advance(start, inside.begin), inside.size,
                             /*isVolatile=*/false);
    });
    if (stored.getIntOrFloatBitWidth() < 8)
      copyLastNibble(copy, bytes);
  });
  return b.select(inside.isWhole, start, copy);
}

Value ViewAccess::loadRun(VectorBuilder &b, Type stored, Value row,
                          Value column, int64_t width) {
  Value address = b.advance(row, toBytes(b, column, stored));
  Type lane = laneType(stored);
  if (stored.getIntOrFloatBitWidth() >= 16)
    return b.make<LLVM::LoadOp>(runType(lane, width), address, anyAlignment);

  Value bytes = b.make<LLVM::LoadOp>(
      runType(b.getI8Type(), bytesIn(width, stored)), address, anyAlignment);
  if (bytesIn(width, stored) == width)
    return b.make<arith::ExtSIOp>(runType(lane, width), bytes);
  // Each byte goes to two lanes, and the odd one takes its high nibble.
  auto type = VectorType::get(width, lane);
  SmallVector<int16_t> shifts;
  for (int64_t nibble = 0; nibble < width; ++nibble)
    shifts.push_back(nibble % 2 == 0 ? 0 : 4);
  return b.make<arith::ShRUIOp>(
      b.make<arith::ExtUIOp>(type, b.stretch(bytes, width)),
      b.make<arith::ConstantOp>(
          DenseElementsAttr::get(type, ArrayRef(shifts))));
}

void ViewAccess::storeRow(int64_t columns, function_ref<Value(Value)> compute) {
  int64_t bytes = bytesIn(columns, stored);
  Overlap inside = overlapWith(bytes);
  Value copy = b.allocateBytes(bytes);
  Value row = b.select(inside.isWhole, start, copy);
  b.loop(0, columns, b.widthFor({1, columns}), [&](Value at) {
    Value run = packRun(b, compute(at), stored);
    LLVM::StoreOp::create(b, run, b.advance(row, toBytes(b, at, stored)),
                          anyAlignment);
  });
  b.when(inside.isPartial, [&] {
    LLVM::MemcpyOp::create(b, b.advance(start, inside.begin),
                           b.advance(copy, inside.begin), inside.size,
                           /*isVolatile=*/false);
  });
}

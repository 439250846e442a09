// Builds the loops, stack buffers and vector accesses that tiles turn into.

#include "VectorBuilder.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mla::cpu;

static constexpr int64_t cacheLineBytes = 64;
static constexpr auto noWrap = arith::IntegerOverflowFlags::nsw;

Shape Shape::of(Value tile) {
  auto type = dyn_cast<RankedTensorType>(tile.getType());
  if (!type)
    return {};
  return {type.getRank() == 2 ? type.getDimSize(0) : 1, type.getShape().back()};
}

Buffer Buffer::transposed() const {
  return {base, element, {shape.columns, shape.rows}, columnStride, rowStride};
}

Type mla::cpu::laneType(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (isa<FloatType>(element) && !element.isF32())
    return IntegerType::get(type.getContext(), 16);
  return element;
}

Type mla::cpu::runType(Type element, int64_t width) {
  return width == 1 ? element : VectorType::get(width, element);
}

/// Flags are kept as masks that are as wide as the floats they usually select.
static Type inMemory(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 32)
                              : element;
}

static unsigned bytesOf(Type element) {
  return inMemory(element).getIntOrFloatBitWidth() / 8;
}

VectorBuilder::VectorBuilder(Block *entry, int64_t lanes)
    : FormulaBuilder(entry->getParentOp()), entry(entry), lanes(lanes) {
  setInsertionPointToEnd(entry);
}

Value VectorBuilder::index(int64_t value) {
  return make<arith::ConstantOp>(getI64IntegerAttr(value));
}

Value VectorBuilder::plus(Value index, int64_t offset) {
  if (offset == 0)
    return index;
  return make<arith::AddIOp>(index, integer(index, offset), noWrap);
}

Value VectorBuilder::splat(Value scalar, int64_t width) {
  if (width == 1)
    return scalar;
  return make<vector::BroadcastOp>(runType(scalar.getType(), width), scalar);
}

Value VectorBuilder::stretch(Value run, int64_t width) {
  auto type = dyn_cast<VectorType>(run.getType());
  if (!type)
    return splat(run, width);
  SmallVector<int64_t> sources;
  for (int64_t lane = 0; lane < width; ++lane)
    sources.push_back(lane * type.getNumElements() / width);
  return make<vector::ShuffleOp>(run, run, sources);
}

Value VectorBuilder::allocateBytes(int64_t bytes) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(entry);
  stackBytes += llvm::alignTo(bytes, cacheLineBytes);
  return make<LLVM::AllocaOp>(LLVM::LLVMPointerType::get(getContext()),
                              getI8Type(), index(bytes), cacheLineBytes);
}

Buffer VectorBuilder::allocate(Shape shape, Type element) {
  int64_t rowBytes = shape.columns * bytesOf(element);
  // Rows that lie a power of two apart would compete for a few cache sets.
  if (shape.rows > 1 && rowBytes >= 4 * cacheLineBytes)
    rowBytes += cacheLineBytes;
  return {allocateBytes(shape.rows * rowBytes), element, shape,
          rowBytes / bytesOf(element)};
}

Value VectorBuilder::advance(Value pointer, Value bytes) {
  return make<LLVM::GEPOp>(pointer.getType(), getI8Type(), pointer,
                           ValueRange(bytes));
}

Value VectorBuilder::address(const Buffer &buffer, Value row, Value column) {
  auto step = [&](Value pointer, Value count, int64_t stride) {
    auto unit = LLVM::LLVMArrayType::get(inMemory(buffer.element), stride);
    return make<LLVM::GEPOp>(pointer.getType(), unit, pointer,
                             ValueRange(count), LLVM::GEPNoWrapFlags::inbounds);
  };
  return step(step(buffer.base, row, buffer.rowStride), column,
              buffer.columnStride);
}

Buffer VectorBuilder::slice(Buffer buffer, Value row, Value column) {
  buffer.base = address(buffer, row, column);
  return buffer;
}

Value VectorBuilder::read(const Buffer &buffer, Value row, Value column,
                          int64_t width) {
  if (width > 1 && buffer.columnStride != 1) {
    Values elements;
    for (int64_t lane = 0; lane < width; ++lane)
      elements.push_back(read(buffer, row, plus(column, lane), 1));
    return make<vector::FromElementsOp>(runType(buffer.element, width),
                                        elements);
  }
  Value run =
      make<LLVM::LoadOp>(runType(inMemory(buffer.element), width),
                         address(buffer, row, column), bytesOf(buffer.element));
  return buffer.element.isInteger(1)
             ? compare(arith::CmpIPredicate::slt, run, 0)
             : run;
}

void VectorBuilder::write(const Buffer &buffer, Value row, Value column,
                          Value run) {
  if (buffer.element.isInteger(1))
    run = make<arith::ExtSIOp>(shaped(run, inMemory(buffer.element)), run);
  LLVM::StoreOp::create(*this, run, address(buffer, row, column),
                        bytesOf(buffer.element));
}

VectorBuilder::Values
VectorBuilder::loop(int64_t begin, int64_t end, int64_t step, ValueRange first,
                    function_ref<Values(Value, ValueRange)> body) {
  if (begin >= end)
    return first;
  if (begin + step >= end)
    return body(index(begin), first);
  Value from = index(begin), to = index(end), by = index(step);
  auto loop =
      scf::ForOp::create(*this, from, to, by, first,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToEnd(loop.getBody());
  Values next = body(loop.getInductionVar(), loop.getRegionIterArgs());
  scf::YieldOp::create(*this, next);
  return loop.getResults();
}

void VectorBuilder::loop(int64_t begin, int64_t end, int64_t step,
                         function_ref<void(Value)> body) {
  loop(begin, end, step, {}, [&](Value at, ValueRange) {
    body(at);
    return Values();
  });
}

void VectorBuilder::when(Value condition, function_ref<void()> body) {
  auto branch = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPointToStart(branch.thenBlock());
  body();
}

void VectorBuilder::fill(const Buffer &buffer,
                         function_ref<Value(Value, Value, int64_t)> compute) {
  int64_t width = widthFor(buffer.shape);
  loop(0, buffer.shape.rows, 1, [&](Value row) {
    loop(0, buffer.shape.columns, width, [&](Value column) {
      write(buffer, row, column, compute(row, column, width));
    });
  });
}

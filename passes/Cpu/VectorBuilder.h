// Builds the loops, stack buffers and vector accesses that tiles turn into.

#ifndef MLA_PASSES_CPU_VECTORBUILDER_H
#define MLA_PASSES_CPU_VECTORBUILDER_H

#include "../Formula.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mla::cpu {

/// A tile's sizes. A tile of rank 1 is a single row.
struct Shape {
  static Shape of(mlir::Value tile);

  int64_t rows = 1, columns = 1;
};

/// A tile on the stack.
struct Buffer {
  /// The same memory with rows and columns exchanged. It can only be read.
  Buffer transposed() const;

  mlir::Value base;
  mlir::Type element;
  Shape shape;
  /// In elements.
  int64_t rowStride = 0, columnStride = 1;
};

/// The type that a tile's elements are computed in. A narrow float is its bits,
/// at the low end of an i16.
mlir::Type laneType(mlir::Type type);

/// A run of `width` elements is a vector, or a scalar if there is one.
mlir::Type runType(mlir::Type element, int64_t width);

/// Rows, columns and offsets are i64.
class VectorBuilder : public FormulaBuilder {
public:
  using Values = llvm::SmallVector<Value>;

  /// Builds at the end of `entry`, the first block of a function.
  VectorBuilder(mlir::Block *entry, int64_t lanes);

  int64_t getLanes() const { return lanes; }
  /// How many of a row's elements are handled at once.
  int64_t widthFor(Shape shape) const { return std::min(lanes, shape.columns); }
  int64_t getStackBytes() const { return stackBytes; }

  Value index(int64_t value);
  Value plus(Value index, int64_t offset);
  Value splat(Value scalar, int64_t width);
  /// Repeats each element of a run, to make one of `width` elements.
  Value stretch(Value run, int64_t width);

  Value allocateBytes(int64_t bytes);
  Buffer allocate(Shape shape, mlir::Type element);
  /// The part of `buffer` that starts at a row and a column.
  Buffer slice(Buffer buffer, Value row, Value column);
  Value advance(Value pointer, Value bytes);
  Value read(const Buffer &buffer, Value row, Value column, int64_t width);
  void write(const Buffer &buffer, Value row, Value column, Value run);

  /// Counts from `begin` up to `end`, carrying values from step to step.
  Values loop(int64_t begin, int64_t end, int64_t step, mlir::ValueRange first,
              llvm::function_ref<Values(Value, mlir::ValueRange)> body);
  void loop(int64_t begin, int64_t end, int64_t step,
            llvm::function_ref<void(Value)> body);
  void when(Value condition, llvm::function_ref<void()> body);

  /// Fills `buffer` with the runs that `compute` gives for a row and a column.
  void fill(const Buffer &buffer,
            llvm::function_ref<Value(Value, Value, int64_t width)> compute);

private:
  Value address(const Buffer &buffer, Value row, Value column);

  mlir::Block *entry;
  int64_t lanes;
  int64_t stackBytes = 0;
};

} // namespace mla::cpu

#endif // MLA_PASSES_CPU_VECTORBUILDER_H

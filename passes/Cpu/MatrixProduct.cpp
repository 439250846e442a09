// Multiplies tiles that are in buffers.
//
// A block of the result stays in registers for the whole sum. Each step loads
// a few vectors of one row of rhs, and multiplies them by one element from each
// of several rows of lhs. With AVX2 a block is 6 rows of 2 vectors: 12 FMAs for
// 8 loads, and enough independent sums to hide an FMA's latency.

#include "MatrixProduct.h"

using namespace mlir;
using namespace mla::cpu;

namespace {

struct RegisterBlock {
  int64_t rows, vectors, width;
};

} // namespace

static void buildBlock(VectorBuilder &b, const MatrixProduct &product,
                       RegisterBlock block, Value firstRow, Value firstColumn) {
  Buffer lhs = b.slice(product.lhs, firstRow, b.index(0));
  Buffer rhs = b.slice(product.rhs, b.index(0), firstColumn);
  Buffer result = b.slice(product.result, firstRow, firstColumn);
  VectorBuilder::Values rows, columns, sums;
  for (int64_t row = 0; row < block.rows; ++row)
    rows.push_back(b.index(row));
  for (int64_t vector = 0; vector < block.vectors; ++vector)
    columns.push_back(b.index(vector * block.width));
  Value zero =
      b.splat(b.make<arith::ConstantOp>(b.getF32FloatAttr(0)), block.width);
  for (Value row : rows)
    for (Value column : columns)
      sums.push_back(
          product.accumulate ? b.read(result, row, column, block.width) : zero);

  auto step = [&](Value k, ValueRange before) {
    VectorBuilder::Values runs, after;
    for (Value column : columns)
      runs.push_back(b.read(rhs, k, column, block.width));
    for (Value row : rows) {
      Value factor = b.splat(b.read(lhs, row, k, 1), block.width);
      for (Value run : runs)
        after.push_back(b.make<math::FmaOp>(factor, run, before[after.size()]));
    }
    return after;
  };
  sums = b.loop(0, lhs.shape.columns, 1, sums, step);

  const Value *sum = sums.begin();
  for (Value row : rows)
    for (Value column : columns)
      b.write(result, row, column, *sum++);
}

void MatrixProduct::build(VectorBuilder &b) const {
  // AVX-512 doubles the number of registers as well as their size.
  int64_t registers = b.getLanes() == 16 ? 32 : 16;
  Shape shape = result.shape;
  int64_t width = b.widthFor(shape);
  int64_t vectors = std::min(shape.columns / width, registers / 8);
  int64_t mostRows = (registers - vectors - 2) / vectors;

  // The rows are shared out evenly, as 6 + 5 + 5 rather than 6 + 6 + 4.
  int64_t blocks = llvm::divideCeilSigned(shape.rows, mostRows);
  int64_t rows = shape.rows / blocks;
  int64_t inTallBlocks = shape.rows % blocks * (rows + 1);
  b.loop(0, shape.columns, vectors * width, [&](Value column) {
    auto cover = [&](int64_t begin, int64_t end, int64_t height) {
      b.loop(begin, end, height, [&](Value row) {
        buildBlock(b, *this, {height, vectors, width}, row, column);
      });
    };
    cover(0, inTallBlocks, rows + 1);
    cover(inTallBlocks, shape.rows, rows);
  });
}

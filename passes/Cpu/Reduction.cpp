// Lowers mla.reduce to loops. Runs are combined lane by lane, and the lanes of
// one run only at the end.

#include "Reduction.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mla;
using namespace mla::cpu;
using arith::AtomicRMWKind;

static AtomicRMWKind combinerOf(ReduceKind kind, bool isFloat) {
  switch (kind) {
  case ReduceKind::Add:
    return isFloat ? AtomicRMWKind::addf : AtomicRMWKind::addi;
  case ReduceKind::Max:
    return isFloat ? AtomicRMWKind::maxnumf : AtomicRMWKind::maxs;
  case ReduceKind::Min:
    return isFloat ? AtomicRMWKind::minnumf : AtomicRMWKind::mins;
  case ReduceKind::Any:
    return AtomicRMWKind::ori;
  }
  llvm_unreachable("the cases are complete");
}

void cpu::lowerReduction(VectorBuilder &b, LoweredValues &lowered,
                         ReduceOp op) {
  Value source = op.getSource();
  Type element = laneType(source.getType());
  Shape shape = Shape::of(source);
  int64_t width = b.widthFor(shape);
  AtomicRMWKind kind = combinerOf(op.getKind(), isa<FloatType>(element));
  Value neutral =
      b.splat(arith::getIdentityValue(kind, element, b, b.getLoc()), width);

  auto combine = [&](Value x, Value y) {
    return arith::getReductionOp(kind, b, b.getLoc(), x, y);
  };
  auto fold = [&](int64_t end, int64_t step, function_ref<Value(Value)> term) {
    auto body = [&](Value at, ValueRange sum) -> VectorBuilder::Values {
      return {combine(sum[0], term(at))};
    };
    return b.loop(0, end, step, neutral, body)[0];
  };
  auto foldRow = [&](Value row) {
    RowReader reader(b, lowered, source, row);
    return fold(shape.columns, width,
                [&](Value column) { return reader.read(column, width); });
  };
  auto foldLanes = [&](Value run) {
    if (width == 1)
      return run;
    Value scalar = vector::getVectorReductionOp(kind, b, b.getLoc(), run);
    if (kind == AtomicRMWKind::addf)
      scalar.getDefiningOp<vector::ReductionOp>().setFastmath(
          arith::FastMathFlags::reassoc);
    return scalar;
  };

  if (!op.getAxis()) {
    lowered.scalars.map(op.getResult(),
                        foldLanes(fold(shape.rows, 1, foldRow)));
    return;
  }
  Buffer result = b.allocate(Shape::of(op), element);
  if (*op.getAxis() == 1) {
    b.loop(0, shape.rows, 1, [&](Value row) {
      Value scalar = foldLanes(foldRow(row));
      b.write(result, b.index(0), row, scalar);
    });
  } else {
    b.fill(result, [&](Value, Value column, int64_t) {
      return fold(shape.rows, 1, [&](Value row) {
        return RowReader(b, lowered, source, row).read(column, width);
      });
    });
  }
  lowered.buffers[op] = result;
}

// Gives a dot of its own to each block whose scale bf16 cannot absorb.
//
// If the blocks run along N, the scale can only go on lhs. wgmma reads that
// from shared memory, so each block needs a copy of its own:
//
//     dot p, (v * s)  =>  concat of dot (p * s[b]), v[b]

#include "../../Formula.h"
#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_SPLITSCALEDDOTSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

namespace {
/// Columns that one dot takes. `scales` is null if widening applies them.
struct Span {
  int64_t first, width;
  Value scales;
  int64_t scaleColumn = 0;
};

class Splitter {
public:
  explicit Splitter(Value tile) : tile(tile), b(tile.getDefiningOp()) {}
  /// Whether the tile has such blocks, and they are long enough.
  bool analyse();
  void rewrite(ArrayRef<DotOp> dots);

private:
  bool addPart(Value part);
  Value slice(Value source, int64_t first, int64_t width);
  Value scalesLike(const Span &span, Value like);
  Value rewriteDot(DotOp dot, Value unscaled);

  Value tile;
  FormulaBuilder b;
  SmallVector<Value> parts;
  SmallVector<Span> spans;
  int64_t columns = 0;
};
} // namespace

/// The tile that `value` is a slice of, and its first column there.
static std::pair<Value, int64_t> unslice(Value value) {
  int64_t first = 0;
  for (SliceOp slice; (slice = value.getDefiningOp<SliceOp>());
       value = slice.getSource())
    first += getConstantIntValue(slice.getFirst()).value_or(0);
  return {value, first};
}

static LoadOp loadOf(Value value) {
  value = unslice(value).first;
  if (auto extend = value.getDefiningOp<arith::ExtFOp>())
    value = extend.getIn();
  return value.getDefiningOp<LoadOp>();
}

/// Whether the dot may round `lhs`, as it does not come straight from loads.
static bool isComputed(Value lhs) {
  auto concat = unslice(lhs).first.getDefiningOp<ConcatOp>();
  if (concat)
    return llvm::all_of(concat.getParts(), isComputed);
  LoadOp load = loadOf(lhs);
  return !load || formatOf(load.getType()) == NumberFormat::F32;
}

bool Splitter::addPart(Value part) {
  if (auto concat = part.getDefiningOp<ConcatOp>())
    return llvm::all_of(concat.getParts(),
                        [&](Value inner) { return addPart(inner); });
  auto dequantize = part.getDefiningOp<DequantizeOp>();
  LoadOp codes = loadOf(dequantize ? dequantize.getValues() : part),
         scales = dequantize ? loadOf(dequantize.getScales()) : nullptr;
  if (!codes || (dequantize && !scales) ||
      !multipliesExactly(formatOf(codes.getType()), NumberFormat::E8M0))
    return false;
  NumberFormat format = formatOf(codes.getType());
  int64_t first = std::exchange(columns, columns + columnsOf(part));
  if (!scales || multipliesExactly(format, formatOf(scales.getType()))) {
    parts.push_back(part);
    if (spans.empty() || spans.back().scales)
      spans.push_back({first, 0, nullptr});
    spans.back().width += columnsOf(part);
    return true;
  }
  parts.push_back(dequantize.getValues());
  int64_t block = blockLength(dequantize, part);
  for (int32_t column :
       scaleColumns(dequantize.getScales().getType(), dequantize.getOrder()))
    spans.push_back({std::exchange(first, first + block), block,
                     unslice(dequantize.getScales()).first,
                     unslice(dequantize.getScales()).second + column});
  return block >= shortestScaledBlock && llvm::isPowerOf2_64(columnsOf(scales));
}

bool Splitter::analyse() {
  return addPart(tile) && llvm::any_of(spans, [](const Span &span) {
           return bool(span.scales);
         });
}

Value Splitter::slice(Value source, int64_t first, int64_t width) {
  RankedTensorType type = tileType(source);
  if (width == columnsOf(source))
    return source;
  return b.make<SliceOp>(type.clone({type.getDimSize(0), width}), source,
                         b.make<arith::ConstantIntOp>(first, 32));
}

/// A tile like `like`, each of whose columns has the scale of one row of rhs.
Value Splitter::scalesLike(const Span &span, Value like) {
  RankedTensorType all = tileType(span.scales);
  Value row = b.make<ColumnOp>(all.clone({all.getDimSize(0)}), span.scales,
                               span.scaleColumn);
  return b.make<BroadcastOp>(like.getType(), row, 0);
}

Value Splitter::rewriteDot(DotOp dot, Value unscaled) {
  b.setInsertionPoint(dot);
  b.setLoc(dot.getLoc());
  int64_t start = unslice(dot.getRhs()).second,
          end = start + columnsOf(dot.getRhs());
  SmallVector<Value> results;
  for (const Span &span : spans) {
    int64_t first = std::max(span.first, start),
            width = std::min(span.first + span.width, end) - first;
    if (width <= 0)
      continue;
    Value lhs = dot.getLhs();
    if (span.scales)
      lhs = b.multiply(lhs, scalesLike(span, lhs));
    Value rhs = slice(unscaled, first, width);
    results.push_back(b.make<DotOp>(
        lhs, rhs, slice(dot.getAcc(), first - start, width),
        /*transposed=*/false, IntegerAttr(), dot.getIgnoreRhsNan()));
  }
  return b.make<ConcatOp>(dot.getType(), results);
}

void Splitter::rewrite(ArrayRef<DotOp> dots) {
  b.setInsertionPointAfterValue(tile);
  Value unscaled = b.make<ConcatOp>(tile.getType(), parts);
  for (DotOp dot : dots) {
    dot.replaceAllUsesWith(rewriteDot(dot, unscaled));
    dot.erase();
  }
}

namespace {
struct SplitScaledDots
    : KernelPass<mla::impl::SplitScaledDotsPassBase<SplitScaledDots>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (!config.warpSpecialize)
      return success();
    llvm::MapVector<Value, SmallVector<DotOp>> users;
    kernel.walk([&](DotOp dot) {
      Value tile = unslice(dot.getRhs()).first;
      if (!dot.getTransposed() && isComputed(dot.getLhs()) &&
          isa_and_present<ConcatOp, DequantizeOp>(tile.getDefiningOp()))
        users[tile].push_back(dot);
    });
    for (auto &[tile, dots] : users)
      if (Splitter splitter(tile); splitter.analyse())
        splitter.rewrite(dots);
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace

// Gives a dot of its own to each block whose scale bf16 cannot absorb.
//
// wgmma reads one operand from shared memory, and cannot scale it on the way.
// So the scales become ops of their own:
//
//     dot q, transposed (k * s)  =>  sum of s[b] * dot q[b], transposed k[b]
//     dot p, (v * s)             =>  concat of dot (p * s[b]), v[b]

#include "../Formula.h"
#include "Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_SPLITSCALEDDOTSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// Narrower dots would leave some of a group's warps idle.
static constexpr int64_t narrowestBlock = 64;

namespace {
/// Columns that one dot takes. `scales` is null if widening applies them.
struct Span {
  int64_t first, width;
  LoadOp scales;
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
  DenseMap<const Span *, Value> loadedScales;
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
    spans.push_back({std::exchange(first, first + block), block, scales,
                     unslice(dequantize.getScales()).second + column});
  return block >= narrowestBlock && llvm::any_of(scales.getIndices(), isTile);
}

bool Splitter::analyse() { return addPart(tile) && llvm::any_of(spans, [](const Span &span) { return bool(span.scales); }); }

Value Splitter::slice(Value source, int64_t first, int64_t width) {
  RankedTensorType type = tileType(source);
  if (width == columnsOf(source))
    return source;
  return b.make<SliceOp>(type.clone({type.getDimSize(0), width}), source,
                         b.make<arith::ConstantIntOp>(first, 32));
}

/// A tile like `like`, each of whose columns has the scale of one row of rhs.
Value Splitter::scalesLike(const Span &span, Value like) {
  Value &row = loadedScales[&span];
  if (!row) {
    LoadOp all = span.scales;
    FormulaBuilder there(all);
    SmallVector<Value> indices = all.getIndices();
    indices.back() = there.createOrFold<arith::AddIOp>(
        indices.back(), there.integer(indices.back(), span.scaleColumn));
    RankedTensorType type = tileType(all).clone({tileType(all).getDimSize(0)});
    row = there.make<LoadOp>(type, all.getView(), indices);
    if (!type.getElementType().isF32())
      row = there.make<arith::ExtFOp>(type.clone(b.getF32Type()), row);
  }
  return b.make<BroadcastOp>(like.getType(), row, 0);
}

Value Splitter::rewriteDot(DotOp dot, Value unscaled) {
  b.setInsertionPoint(dot);
  b.setLoc(dot.getLoc());
  auto product = [&](Value lhs, Value rhs, Value acc) {
    return b.make<DotOp>(lhs, rhs, acc, dot.getTransposed(), IntegerAttr(),
                         false);
  };
  int64_t start = unslice(dot.getRhs()).second,
          end = start + columnsOf(dot.getRhs());
  Value sums = dot.getAcc();
  SmallVector<Value> results;
  SmallVector<std::tuple<const Span *, Value, Value>> scaled;
  for (const Span &span : spans) {
    int64_t first = std::max(span.first, start),
            width = std::min(span.first + span.width, end) - first;
    if (width <= 0)
      continue;
    Value lhs = dot.getLhs(), rhs = slice(unscaled, first, width);
    if (!dot.getTransposed()) {
      if (span.scales)
        lhs = b.multiply(lhs, scalesLike(span, lhs));
      results.push_back(product(lhs, rhs, slice(sums, first - start, width)));
      continue;
    }
    lhs = slice(lhs, first - start, width);
    if (!span.scales) {
      sums = product(lhs, rhs, sums);
      continue;
    }
    scaled.push_back({&span, lhs, rhs});
  }
  if (!dot.getTransposed())
    return b.make<ConcatOp>(dot.getType(), results);
  Value zeros = b.make<SplatOp>(
      sums.getType(), b.make<arith::ConstantOp>(b.getF32FloatAttr(0)));
  for (auto [span, lhs, rhs] : scaled) {
    Value block = product(lhs, rhs, zeros);
    sums = b.make<math::FmaOp>(block, scalesLike(*span, sums), sums);
  }
  return sums;
}

void Splitter::rewrite(ArrayRef<DotOp> dots) {
  // Scales may only go on an lhs that is rounded anyway.
  if (llvm::any_of(dots, [](DotOp dot) {
        return !dot.getTransposed() && !isComputed(dot.getLhs());
      }))
    return;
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
      if (isa_and_present<ConcatOp, DequantizeOp>(tile.getDefiningOp()))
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

// Brings a narrow or scaled rhs to the group instruction, which reads 16-bit
// tiles from shared memory.
//
// The tile is widened once, into one buffer, however many segments it has and
// however many dots take it:
//
//     k = concat(dequantize(codes, scales), rope)      w = pack(k)
//     s = dot q, transposed k                     =>   s = dot q, transposed w
//     o = dot p, slice(k)                              o = dot p, slice(w)
//
// If bf16 cannot hold a block times its scale, the block is packed without, and
// gets dots of its own. The scale then multiplies the sums or, ahead of its one
// rounding, lhs.

#include "../Formula.h"
#include "Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_PACKOPERANDSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// A strip of the hardware's layout. Narrower dots would leave groups idle.
static constexpr int64_t narrowestBlock = 64;

namespace {
/// Columns that one dot takes. `scales` is null if the pack holds their values.
struct Span {
  int64_t first, width;
  LoadOp scales;
  int64_t scaleColumn = 0;
};

class Packer {
public:
  explicit Packer(Value tile) : tile(tile), b(tile.getDefiningOp()) {}
  /// Whether the tile needs packing, and can be packed without rounding.
  bool analyse();
  void rewrite(ArrayRef<DotOp> dots);
  size_t together = 1; // KNOB

private:
  bool addPart(Value part);
  Value slice(Value source, int64_t first, int64_t width);
  Value scalesLike(const Span &span, Value like);
  Value rewriteDot(DotOp dot, Value packed);

  Value tile;
  FormulaBuilder b;
  SmallVector<Value> parts;
  SmallVector<Span> spans;
  int64_t columns = 0;
  bool widens = false;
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

/// The formats of the parts of a tile that comes straight from loads. F32
/// stands for any other part.
static SmallVector<NumberFormat> formatsOf(Value tile) {
  auto concat = unslice(tile).first.getDefiningOp<ConcatOp>();
  if (LoadOp load = loadOf(tile); !concat)
    return {load ? formatOf(load.getType()) : NumberFormat::F32};
  SmallVector<NumberFormat> formats;
  for (Value part : concat.getParts())
    formats.append(formatsOf(part));
  return formats;
}

static bool hasPart(Value tile, NumberFormat format) {
  return llvm::is_contained(formatsOf(tile), format);
}

/// Whether the dot may round its operands to bf16.
static bool isRounded(DotOp dot) {
  return hasPart(dot.getLhs(), NumberFormat::F32);
}

bool Packer::addPart(Value part) {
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
  widens |= scales || format != NumberFormat::BF16;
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

bool Packer::analyse() { return addPart(tile) && widens; }

Value Packer::slice(Value source, int64_t first, int64_t width) {
  RankedTensorType type = tileType(source);
  if (width == columnsOf(source))
    return source;
  return b.make<SliceOp>(type.clone({type.getDimSize(0), width}), source,
                         b.make<arith::ConstantIntOp>(first, 32));
}

/// A tile like `like`, each of whose columns has the scale of one row of rhs.
Value Packer::scalesLike(const Span &span, Value like) {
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

Value Packer::rewriteDot(DotOp dot, Value packed) {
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
  SmallVector<std::pair<const Span *, Operation *>> scaled;
  for (const Span &span : spans) {
    int64_t first = std::max(span.first, start),
            width = std::min(span.first + span.width, end) - first;
    if (width <= 0)
      continue;
    Value lhs = dot.getLhs(), rhs = slice(packed, first, width);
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
    Value zeros = b.make<SplatOp>(
        sums.getType(), b.make<arith::ConstantOp>(b.getF32FloatAttr(0)));
    scaled.push_back({&span, product(lhs, rhs, zeros).getDefiningOp()});
  }
  if (!dot.getTransposed())
    return b.make<ConcatOp>(dot.getType(), results);
  // Each wait for a sum leaves the matrix unit idle, so a few share one.
  for (ArrayRef left = scaled; !left.empty();) {
    auto some = left.take_front(together);
    left = left.drop_front(some.size());
    for (auto [span, block] : some)
      block->moveBefore(dot);
    for (auto [span, block] : some)
      sums = b.make<math::FmaOp>(block->getResult(0), scalesLike(*span, sums),
                                 sums);
  }
  return sums;
}

void Packer::rewrite(ArrayRef<DotOp> dots) {
  // Scales may only go on an lhs that is rounded anyway.
  bool hasScales = spans.size() > 1 || spans.front().scales;
  if (hasScales && llvm::any_of(dots, [](DotOp dot) {
        return !dot.getTransposed() && !isRounded(dot);
      }))
    return;
  b.setInsertionPointAfterValue(tile);
  Value packed =
      b.make<PackOp>(tile.getType(), b.make<ConcatOp>(tile.getType(), parts));
  for (DotOp dot : dots) {
    dot.replaceAllUsesWith(rewriteDot(dot, packed));
    dot.erase();
  }
}

static bool isAll(Value tile, NumberFormat format) {
  return hasPart(tile, format) && llvm::all_equal(formatsOf(tile));
}

/// Whether the instruction takes the tile as it is, in the dots that are exact.
static bool isReadInPlace(Value tile, ArrayRef<DotOp> dots,
                          const GpuConfig &config) {
  return isAll(tile, NumberFormat::F16) ||
         (config.fp8Products && isAll(tile, NumberFormat::E4M3) &&
          llvm::all_of(dots, [](DotOp dot) {
            return isRounded(dot) || (dot.getTransposed() &&
                                      isAll(dot.getLhs(), NumberFormat::E4M3));
          }));
}

/// Gives a dot a copy in bf16 of a tile that others read in place.
static void packRounded(DotOp dot) {
  OpBuilder b(dot.getContext());
  Value rhs = dot.getRhs();
  b.setInsertionPointAfterValue(rhs);
  dot.getRhsMutable().set(PackOp::create(b, dot.getLoc(), rhs.getType(), rhs));
}

namespace {
struct PackOperands
    : KernelPass<mla::impl::PackOperandsPassBase<PackOperands>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    const auto &instruction = config.target->groupInstruction;
    if (!config.warpSpecialize || !instruction ||
        config.warps() < instruction->warps())
      return success();
    llvm::MapVector<Value, SmallVector<DotOp>> users;
    kernel.walk([&](DotOp dot) {
      Value tile = unslice(dot.getRhs()).first;
      if (loadOf(tile) ||
          isa_and_present<ConcatOp, DequantizeOp>(tile.getDefiningOp()))
        users[tile].push_back(dot);
    });
    auto isTall = [&](DotOp dot) {
      return dot.getType().getDimSize(0) >= instruction->m;
    };
    // Beside bf16, an f16 lhs would be two terms.
    auto hasHalves = [](DotOp dot) {
      return hasPart(dot.getLhs(), NumberFormat::F16);
    };
    for (auto &[tile, dots] : users) {
      if (!llvm::all_of(dots, isTall))
        continue;
      if (isReadInPlace(tile, dots, config))
        llvm::for_each(llvm::make_filter_range(dots, isRounded), packRounded);
      else if (Packer packer(tile);
               llvm::none_of(dots, hasHalves) && packer.analyse())
        packer.together = 1 << (config.knob >> 20 & 3), packer.rewrite(dots); // KNOB
    }
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace

// Rebuilds a block's program, op by op, as one lane's.

#ifndef MLA_PASSES_GPU_LANES_LANECONVERTER_H
#define MLA_PASSES_GPU_LANES_LANECONVERTER_H

#include "Lanes.h"

#include <deque>

namespace mla {

class LaneConverter {
public:
  LaneConverter(mlir::func::FuncOp result, const GpuConfig &config)
      : b(result, config) {}

  void convertBody(mlir::Block &block);

  mlir::IRMapping scalars;

private:
  void convert(mlir::Operation *op);
  void convertInPairs(mlir::Operation *op);
  void convertElementwise(mlir::Operation *op);
  void convertReduce(mlir::Operation *op, ReduceKind kind, mlir::Value source,
                     std::optional<uint32_t> axis);
  void convertBarrier(BarrierOp barrier);
  void convertLoop(mlir::scf::ForOp loop);
  void convertBranch(mlir::scf::IfOp branch);
  void convertPartition(PartitionOp partition);
  void convertGroupDot(GroupDotOp dot);
  void convertAwaitDots(AwaitDotsOp await);
  void convertSignalOp(mlir::Operation *op);
  mlir::Operation *speculate(WidenOp op, mlir::Value largeScales);
  void convertLoad(LoadOp load);
  void convertStore(StoreOp store);

  const LaneTile &tile(mlir::Value value) const { return *tiles.at(value); }
  const LaneTile *optionalTile(mlir::Value value) const {
    return value ? &tile(value) : nullptr;
  }
  void define(mlir::Value value, LaneTile made) {
    tiles[value] = &storage.emplace_back(std::move(made));
  }
  void define(mlir::Value value,
              llvm::function_ref<Element(uint32_t)> elementAt);
  mlir::Type singleton(mlir::Type scalar) const;
  unsigned packingOf(mlir::Value carried);
  /// Only tiles need `carried`.
  llvm::SmallVector<mlir::Value> flatten(mlir::ValueRange values,
                                         mlir::ValueRange carried = {});
  llvm::SmallVector<mlir::Type> flatTypes(mlir::ValueRange values);
  void unflatten(mlir::ValueRange values, mlir::ValueRange flat);
  GlobalAccess accessTo(mlir::Value view, mlir::ValueRange indices);
  SharedSlot slotOf(mlir::Value buffer, mlir::Value slot);
  LaneTile toReduce(mlir::Value source, bool whole);

  LaneBuilder b;
  std::deque<LaneTile> storage;
  llvm::DenseMap<mlir::Value, const LaneTile *> tiles;
  llvm::DenseMap<mlir::Value, Signals> signals;
};

} // namespace mla

#endif // MLA_PASSES_GPU_LANES_LANECONVERTER_H

// The lane-level ops that the GPU passes make, and their verifiers.

#include "Verify.h"

using namespace mlir;

namespace mla {

void MlaDialect::registerLaneOps() {
  addOperations<
#define GET_OP_LIST
#include "mla/Dialect/LaneOps.cpp.inc"
      >();
}

LogicalResult ExchangeOp::verify() {
  const GpuTarget *target = targetOf(*this);
  uint32_t lanes = target ? 1u << target->laneBits : 64;
  if (llvm::isPowerOf2_32(getDistance()) && getDistance() < lanes)
    return success();
  return emitOpError("distance must be a power of two below ")
         << lanes << ", but is " << int32_t(getDistance());
}

static LogicalResult verifyPair(Operation *op, uint32_t pair, uint32_t pairs) {
  if (pair < pairs)
    return success();
  return op->emitOpError("pair must be from 0 to ")
         << pairs - 1 << ", but is " << int32_t(pair);
}

LogicalResult ConvertPairOp::verify() {
  const GpuTarget *target = targetOf(*this);
  if (!target)
    return success();
  auto conversion =
      llvm::find_if(target->conversions, [&](const Conversion &entry) {
        return entry.name == getInstruction();
      });
  if (conversion == target->conversions.end())
    return refuseInstruction(*this, getInstruction(), *target);
  if (failed(verifyCount(*this, "operands", getNumOperands(),
                         1 + conversion->scales)))
    return failure();
  return verifyPair(*this, getPair(),
                    conversion->from == NumberFormat::E2M1 ? 4 : 2);
}

LogicalResult RoundPairOp::verify() { return verifyPair(*this, getPair(), 2); }

LogicalResult MmaOp::verify() {
  if (failed(verifyCount(*this, "results", getNumResults(), getC().size())))
    return failure();
  const GpuTarget *target = targetOf(*this);
  if (!target)
    return success();
  const MatrixInstruction *instruction =
      target->findMatrixInstruction(getInstruction());
  if (!instruction)
    return refuseInstruction(*this, getInstruction(), *target);
  unsigned perWord = instruction->operandsInWord();
  if (!getPowers().empty() &&
      failed(verifyCount(*this, "powers", getPowers().size(),
                         perWord == 8 ? 2 : 0)))
    return failure();
  auto held = [](const Fragment &fragment) {
    return 1u << fragment.registers.size();
  };
  return success(succeeded(verifyCount(*this, "words of a", getA().size(),
                                       held(instruction->a) / perWord)) &&
                 succeeded(verifyCount(*this, "words of b", getB().size(),
                                       held(instruction->b) / perWord)) &&
                 succeeded(verifyCount(*this, "sums", getC().size(),
                                       held(instruction->c))));
}

LogicalResult GroupMmaOp::verify() {
  size_t steps = getRhsOffsets().size();
  return success(
      succeeded(
          verifyCount(*this, "results", getNumResults(), getC().size())) &&
      succeeded(verifyCount(*this, "words of a", getA().size(),
                            getLhs() ? 0 : 4 * steps)) &&
      succeeded(verifyCount(*this, "lhs_offsets", getLhsOffsets().size(),
                            getLhs() ? steps : 0)) &&
      succeeded(verifyTile(*this, cast<RankedTensorType>(getLhsTile()))) &&
      succeeded(verifyTile(*this, cast<RankedTensorType>(getRhsTile()))));
}

static LogicalResult
verifyMatrixAccess(Operation *op, StringRef name,
                   std::vector<SharedAccess> GpuTarget::*table, StringRef what,
                   size_t words) {
  const GpuTarget *target = targetOf(op);
  if (!target)
    return success();
  for (const SharedAccess &access : target->*table)
    if (access.name == name && !name.empty())
      return verifyCount(op, what, words, access.bitsPerLane() / 32);
  return refuseInstruction(op, name, *target);
}

LogicalResult MatrixLoadOp::verify() {
  return verifyMatrixAccess(*this, getInstruction(), &GpuTarget::sharedReads,
                            "results", getNumResults());
}

LogicalResult MatrixStoreOp::verify() {
  return verifyMatrixAccess(*this, getInstruction(), &GpuTarget::sharedWrites,
                            "words", getWords().size());
}

LogicalResult LaneCopyOp::verify() {
  return verifyCopyBytes(*this, getBytes());
}

} // namespace mla

#define GET_OP_CLASSES
#include "mla/Dialect/LaneOps.cpp.inc"

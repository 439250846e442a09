// Says what a pass did or declined, through MLIR's remarks.
//
// A remark's topic is the schedule field that asks for the thing, if any does.

#ifndef MLA_PASSES_REMARKS_H
#define MLA_PASSES_REMARKS_H

#include "mlir/IR/Operation.h"
#include "mlir/IR/Remarks.h"

namespace mla {

inline void remarkDone(mlir::Operation *op, llvm::StringRef topic,
                       const llvm::Twine &what) {
  mlir::remark::passed(op->getLoc(),
                       mlir::remark::RemarkOpts::name(topic).category("mla"))
      << llvm::StringRef(what.str());
}

inline void remarkDeclined(mlir::Operation *op, llvm::StringRef topic,
                           const llvm::Twine &why) {
  mlir::remark::missed(op->getLoc(),
                       mlir::remark::RemarkOpts::name(topic).category("mla"))
      << llvm::StringRef(why.str());
}

} // namespace mla

#endif // MLA_PASSES_REMARKS_H

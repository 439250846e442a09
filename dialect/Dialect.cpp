// Registers the mla dialect, and defines its types and attributes.

#include "mla/Dialect/Dialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mla;

#include "mla/Dialect/Dialect.cpp.inc"
#include "mla/Dialect/Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "mla/Dialect/Attrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "mla/Dialect/Types.cpp.inc"

namespace {

struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};

} // namespace

void MlaDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "mla/Dialect/Attrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "mla/Dialect/Types.cpp.inc"
      >();
  addInterfaces<Inliner>();
  registerTileOps();
  registerBlockOps();
  registerLaneOps();
}

Operation *MlaDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                           Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

SmallVector<Type> mla::storedTypes(MLIRContext *context) {
  return {IntegerType::get(context, 32),    IntegerType::get(context, 64),
          Float32Type::get(context),        BFloat16Type::get(context),
          Float16Type::get(context),        Float8E4M3FNType::get(context),
          Float8E4M3FNUZType::get(context), Float8E5M2Type::get(context),
          Float4E2M1FNType::get(context),   Float8E8M0FNUType::get(context)};
}

Type ViewType::getStoredType() const {
  auto stored = dyn_cast<TypeAttr>(getStored());
  return stored ? stored.getValue() : Type();
}

LogicalResult ViewType::verify(function_ref<InFlightDiagnostic()> emitError,
                               unsigned rank, Attribute stored) {
  if (rank == 0)
    return emitError() << "a view needs at least one dimension";
  SmallVector<Type> allowed = storedTypes(stored.getContext());
  auto type = dyn_cast<TypeAttr>(stored);
  if (isa<StringAttr>(stored) ||
      (type && llvm::is_contained(allowed, type.getValue())))
    return success();
  return emitError() << "a view cannot hold " << stored
                     << "; expected a parameter's name or one of " << allowed;
}

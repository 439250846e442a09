// The mla dialect, with its types and attributes.

#ifndef MLA_DIALECT_DIALECT_H
#define MLA_DIALECT_DIALECT_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "mla/Dialect/Dialect.h.inc"
#include "mla/Dialect/Enums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "mla/Dialect/Attrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "mla/Dialect/Types.h.inc"

namespace mla {

/// On a module: its parameters' defaults, and their values once specialised.
inline constexpr llvm::StringLiteral paramsAttrName = "mla.params";
/// On a specialised module: the target's name, in lower case.
inline constexpr llvm::StringLiteral targetAttrName = "mla.target";
/// On a declaration: the file that holds the function's body.
inline constexpr llvm::StringLiteral fromAttrName = "mla.from";
/// On a declaration: the function's name in that file. On a kernel's argument:
/// the name that launches know it by.
inline constexpr llvm::StringLiteral nameAttrName = "mla.name";
/// On a view, and on its argument: a power of two that divides its last size.
inline constexpr llvm::StringLiteral multipleAttrName = "mla.multiple";
/// On a module whose arguments are expanded: JSON that says how they were.
inline constexpr llvm::StringLiteral signatureAttrName = "mla.signature";

/// The types that a view can hold.
llvm::SmallVector<mlir::Type> storedTypes(mlir::MLIRContext *context);

} // namespace mla

#endif // MLA_DIALECT_DIALECT_H

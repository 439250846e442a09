//===- MlaBase.td - The mla dialect, its types and attributes -------------===//

#ifndef MLA_BASE_TD
#define MLA_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Mla_Dialect : Dialect {
  let name = "mla";
  let cppNamespace = "::mla";
  let summary = "Tile-level kernels, and the stages that they are lowered through";
  let description = [{
    A kernel is a public `func.func` with no results. Its arguments are
    views, `!mla.rows`, `!mla.ptr`, `i32`, `i64` and `f32`. One run of it is a *program*, and a
    launch is a grid of programs. It computes on scalars and on *tiles*: builtin
    tensors of `i1`, `i32`, `i64` or `f32`, of rank 1 or 2, whose sizes are
    powers of two, but for the columns of rank 2. `arith`, `math`, `scf.for` and `scf.if` work on both.

    The module's `mla.params` dictionary declares the compile-time parameters
    and their defaults. A tile's encoding names the parameter behind each `?`,
    as in `tensor<?x512xf32, ["rows"]>`. A private function declared with
    `mla.from = "file.mlir"` takes its body from that file.

    People write the tile ops. Ops named `mla.block.*` and `mla.lane.*` are made
    by the compiler and may change between releases.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::LLVM::LLVMDialect"];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let extraClassDeclaration = [{
    void registerTileOps();
    void registerBlockOps();
    void registerLaneOps();
  }];
}

class Mla_Op<string mnemonic, list<Trait> traits = []>
    : Op<Mla_Dialect, mnemonic, traits>;

class Mla_Type<string name, string typeMnemonic> : TypeDef<Mla_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def Mla_PtrType : Mla_Type<"Ptr", "ptr"> {
  let summary = "address in the device's memory";
}

def Mla_ViewType : Mla_Type<"View", "view"> {
  let summary = "bounded, strided array in the device's memory";
  let description = [{
    `!mla.view<3, bf16>` has three dimensions. The stored type is `i32`, `i64`,
    `f32`, `bf16`, `f16`, `f8E4M3FN`, `f8E4M3FNUZ`, `f8E5M2`, `f4E2M1FN` (the even element
    in the low nibble) or `f8E8M0FNU`, or the name of a parameter that holds one
    of them: `!mla.view<3, "kv_type">`.
  }];
  let parameters = (ins "unsigned":$rank, "::mlir::Attribute":$stored);
  let assemblyFormat = "`<` $rank `,` $stored `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Null while the stored type is still a parameter's name.
    ::mlir::Type getStoredType() const;
  }];
}

include "Records.td"

def Mla_SharedType : Mla_Type<"Shared", "shared"> {
  let summary = "ring of tiles in shared memory";
  let parameters = (ins "unsigned":$slots, "::mlir::RankedTensorType":$tile);
  let assemblyFormat = "`<` $slots `,` $tile `>`";
}

def Mla_LayoutAttr : AttrDef<Mla_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "linear map over GF(2) from hardware positions to elements";
  let description = [{
    Each list gives, for every bit of a register, lane or warp number, the
    row-major index of the element that the bit leads to. A position holds the
    XOR of the entries of its set bits, so 0 means repeated data. A tile in
    shared memory uses the first list alone, for the bits of its offset.
  }];
  let parameters = (ins "::mlir::DenseI32ArrayAttr":$registers,
                        "::mlir::DenseI32ArrayAttr":$lanes,
                        "::mlir::DenseI32ArrayAttr":$warps);
  let assemblyFormat = "`<` $registers `,` $lanes `,` $warps `>`";
}

def Mla_ReduceKind : I32EnumAttr<"ReduceKind", "how elements are combined", [
    I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Max", 1, "max">,
    I32EnumAttrCase<"Min", 2, "min">, I32EnumAttrCase<"Any", 3, "any">]> {
  let cppNamespace = "::mla";
}

def Mla_Precision : I32EnumAttr<"Precision", "what a dot's operands may be rounded to", [
    I32EnumAttrCase<"Bf16", 0, "bf16">, I32EnumAttrCase<"Bf16x2", 1, "bf16x2">,
    I32EnumAttrCase<"Fp8", 2, "fp8">]> {
  let cppNamespace = "::mla";
}

def Mla_Scalar : AnyTypeOf<[AnySignlessInteger, AnyFloat], "scalar">;
def Mla_Tile : RankedTensorOf<[Mla_Scalar], [], "tile">;
def Mla_Value : AnyTypeOf<[Mla_Scalar, Mla_Tile], "scalar or tile">;
def Mla_Index : AnyTypeOf<[I32, 1DTensorOf<[I32]>], "i32 or 1-D tile of i32">;
def Mla_FloatRow : 1DTensorOf<[F32]>;
def Mla_FloatTile : 2DTensorOf<[F32]>;

#endif // MLA_BASE_TD

//===- Records.td - How a row of values lies in memory --------------------===//

#ifndef MLA_RECORDS_TD
#define MLA_RECORDS_TD

class Mla_Attr<string name, string attrMnemonic> : AttrDef<Mla_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
}

def Mla_ScaleRule : I32Enum<"ScaleRule", "how a store chooses a block's scale", [
    I32EnumCase<"Up", 0, "up">, I32EnumCase<"Mx", 1, "mx">,
    I32EnumCase<"Nearest", 2, "nearest">,
    I32EnumCase<"Reciprocal", 3, "reciprocal">,
    I32EnumCase<"Log2", 4, "log2">]> {
  let cppNamespace = "::mla";
}

def Mla_PlaneAttr : Mla_Attr<"Plane", "plane"> {
  let summary = "array that holds `bytes` of each record";
  let description = [{
    Its base and its strides are multiples of `align`.
  }];
  let parameters = (ins "unsigned":$bytes,
                        DefaultValuedParameter<"unsigned", "16">:$align);
}

def Mla_ScalesAttr : Mla_Attr<"Scales", "scales"> {
  let summary = "one factor for each `block` of a segment's values";
  let description = [{
    They start `offset` bytes into a plane. With `interleave = n`, every nth
    block's scale comes first, then those of the blocks after them, and so on.

    The rest concerns stores. With r for a block's largest magnitude over
    `top`, by default the largest value of the segment's type, the scale is:

    | `rule` | scale |
    |---|---|
    | `up` | the least power of two that is at least r |
    | `log2` | the same, by the ceiling of r's logarithm in `f32`, which does not see r's last bits |
    | `mx` | the power of two that takes the largest magnitude to `top`'s binade, counting a mantissa of 1.75 as 2 |
    | `nearest` | r, rounded to `type` |
    | `reciprocal` | the same, but values are multiplied by its reciprocal, not divided by it |

    For `log2`, and for 8-bit scales that are rounded, r is a product with the
    `f32` reciprocal of `top`. `nearest` and `reciprocal` first
    round r to `precision`, if that is given.

    It is at least `least`, and is `zero`, if that is given, for a block of zeros.
    It is then kept within the positive, finite values of `type`. Without
    `signed_zero`, a quotient of -0 is stored as +0. With `flush`, a block whose
    scale would be less than `least` counts as a block of zeros.

    An `f32` scale whose `least` is 0 may be 0. A zero in its block is then stored
    as NaN by `nearest`, and as the lowest value of its type by `reciprocal`.

    NaN and infinities do not count as a block's largest magnitude. `f4E2M1FN`
    cannot hold them, so there they make the block's scale NaN.
  }];
  let parameters = (ins "::mlir::Type":$type, "unsigned":$block,
                        DefaultValuedParameter<"unsigned", "0">:$plane,
                        DefaultValuedParameter<"unsigned", "0">:$offset,
                        DefaultValuedParameter<"unsigned", "1">:$interleave,
                        DefaultValuedParameter<"ScaleRule", "ScaleRule::Up">:$rule,
                        OptionalParameter<"::mlir::FloatAttr">:$least,
                        OptionalParameter<"::mlir::FloatAttr">:$zero,
                        DefaultValuedParameter<"bool", "true">:$signed_zero,
                        DefaultValuedParameter<"bool", "false">:$flush,
                        OptionalParameter<"::mlir::Type">:$precision,
                        OptionalParameter<"::mlir::FloatAttr">:$top);
  let extraClassDeclaration = [{
    /// Where the scale of block `nth` lies among those of all `blocks`.
    unsigned columnOf(unsigned nth, unsigned blocks) const {
      return nth % getInterleave() * (blocks / getInterleave()) +
             nth / getInterleave();
    }
  }];
}

def Mla_SegmentAttr : Mla_Attr<"Segment", "segment"> {
  let summary = "`count` values of one type, from `offset` bytes into a plane";
  let parameters = (ins "unsigned":$count, "::mlir::Type":$type,
                        DefaultValuedParameter<"unsigned", "0">:$plane,
                        DefaultValuedParameter<"unsigned", "0">:$offset,
                        OptionalParameter<"ScalesAttr">:$scales);
}

def Mla_RecordAttr : Mla_Attr<"Record", "record"> {
  let summary = "row of values, as segments that lie in one or more arrays";
  let description = [{
    A row is its segments' values, one segment after another. This is 448 fp8
    values with a scale for each 64, whose scales are in a second array, and
    then 64 bf16 values:

    ```mlir
    #mla.record<planes = [#mla.plane<bytes = 576>, #mla.plane<bytes = 8, align = 8>],
                segments = [#mla.segment<count = 448, type = f8E4M3FN,
                                         scales = <type = f8E8M0FNU, block = 64, plane = 1>>,
                            #mla.segment<count = 64, type = bf16, offset = 448>]>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"PlaneAttr">:$planes,
                        ArrayRefParameter<"SegmentAttr">:$segments);
  let assemblyFormat = [{
    `<` `planes` `=` `[` $planes `]` `,` `segments` `=` `[` $segments `]` `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The number of values in a row.
    int64_t getWidth() const;
  }];
}

def Mla_RowsType : Mla_Type<"Rows", "rows"> {
  let summary = "bounded, strided array of records";
  let description = [{
    `!mla.rows<2, "format">` has two dimensions, and each element is a row in the
    `#mla.record` that the parameter holds. The record may also be written in
    place. Only a kernel's argument makes one.
  }];
  let parameters = (ins "unsigned":$rank, "::mlir::Attribute":$stored);
  let assemblyFormat = "`<` $rank `,` $stored `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// Null while the record is still a parameter's name.
    RecordAttr getRecord() const;
  }];
}

#endif // MLA_RECORDS_TD

# Defines `mla-upstream`: the parts of MLIR, LLVM and lld that we use, as static
# archives, so that the core needs no LLVM on the user's machine and cannot
# clash with another copy in the same process.

set(MLA_LLVM_ROOT /usr/lib/llvm-22 CACHE PATH "Where LLVM and MLIR 22 are installed")
find_package(MLIR REQUIRED CONFIG HINTS ${MLA_LLVM_ROOT}/lib/cmake/mlir)
find_package(LLD REQUIRED CONFIG HINTS ${MLA_LLVM_ROOT}/lib/cmake/lld)

llvm_map_components_to_libnames(llvm_archives
  AMDGPUCodeGen AMDGPUAsmParser AMDGPUDisassembler NVPTXCodeGen X86CodeGen
  X86AsmParser OrcJIT Passes LTO DTLTO Option FrontendOpenMP)
add_library(mla-llvm-archives INTERFACE)
target_link_libraries(mla-llvm-archives INTERFACE ${llvm_archives})

# Debian's targets name shared libraries, and some that we never call.
foreach(target ${MLIR_EXPORTED_TARGETS} lldCommon lldELF LLVMSupport LLVMExtensions)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(TRANSFORM libraries REPLACE "^LLVM$" mla-llvm-archives)
    list(TRANSFORM libraries REPLACE libzstd_shared libzstd_static)
    list(FILTER libraries EXCLUDE REGEX "^Polly$|libz3")
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()

add_library(mla-upstream INTERFACE)
target_link_libraries(mla-upstream INTERFACE
  MLIRArithDialect MLIRArithTransforms MLIRControlFlowDialect MLIRFuncDialect
  MLIRFuncInlinerExtension MLIRGPUDialect MLIRLLVMDialect MLIRLLVMIRTransforms
  MLIRMathDialect MLIRMathTransforms MLIRMemRefDialect MLIRNVVMDialect
  MLIRROCDLDialect MLIRSCFDialect MLIRSCFTransforms MLIRSCFUtils
  MLIRTensorDialect MLIRUBDialect MLIRVectorDialect MLIRVectorTransforms

  MLIRArithToLLVM MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRMathToLLVM
  MLIRMemRefToLLVM MLIRNVVMToLLVM MLIRReconcileUnrealizedCasts
  MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVM MLIRVectorToSCF

  MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation
  MLIRNVVMToLLVMIRTranslation MLIRROCDLToLLVMIRTranslation
  MLIRTargetLLVMIRExport

  MLIROptLib MLIRTransforms MLIRTranslateLib lldCommon lldELF mla-llvm-archives)
target_link_options(mla-upstream INTERFACE LINKER:--gc-sections,--as-needed)

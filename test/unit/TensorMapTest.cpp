//===- TensorMapTest.cpp - A tensor map, from its attribute to a launch ---===//

#include "../../lib/Compiler/Translate.h"

#include "mla/Runtime/Runtime.h"

#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

#include <numeric>

using namespace mla;

/// Stores four words of each of the first two rows of a tensor.
static const char *const source = R"(
module attributes {mla.target = "sm_90"} {
  llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 128} : !llvm.array<0 x i8>
  llvm.func @copy(%out: !llvm.ptr<1>, %in: !llvm.ptr<1>, %width: i32, %stride: i32,
      %map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, llvm.align = 64, nvvm.grid_constant})
      attributes {nvvm.kernel, mla.launch = {threads = 1, shared_bytes = 40, tensor_maps = [
        {base = 1, element_bytes = 4, sizes = [{argument = 2}, 2], strides = [{argument = 3}],
         box = array<i32: 4, 2>, swizzle_bytes = 0}]}} {
    %c0 = llvm.mlir.constant(0 : i32) : i32
    %c1 = llvm.mlir.constant(1 : i32) : i32
    %bytes = llvm.mlir.constant(32 : i32) : i32
    %hint = llvm.mlir.constant(0 : i64) : i64
    %false = llvm.mlir.constant(false) : i1
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %full = llvm.getelementptr %shared[32] : (!llvm.ptr<3>) -> !llvm.ptr<3>, i8
    nvvm.mbarrier.init %full, %c1 : !llvm.ptr<3>, i32
    %state = llvm.call_intrinsic "llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta"(
        %full, %bytes) : (!llvm.ptr<3>, i32) -> i64
    llvm.call_intrinsic "llvm.nvvm.cp.async.bulk.tensor.g2s.cta.tile.2d"(
        %shared, %full, %map, %c0, %c0, %hint, %false)
        : (!llvm.ptr<3>, !llvm.ptr<3>, !llvm.ptr, i32, i32, i64, i1) -> ()
    llvm.br ^wait
  ^wait:
    %over = llvm.call_intrinsic "llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta"(
        %full, %c0) : (!llvm.ptr<3>, i32) -> i1
    llvm.cond_br %over, ^store, ^wait
  ^store:
    %box = llvm.load %shared {alignment = 16} : !llvm.ptr<3> -> vector<8xi32>
    llvm.store %box, %out {alignment = 16} : vector<8xi32>, !llvm.ptr<1>
    llvm.return
  }
})";

TEST(TensorMap, FollowsTheArgumentsOfEachLaunchOfAStoredKernel) {
  mlir::DialectRegistry registry;
  registerCompilerDialects(registry);
  mlir::MLIRContext context(registry);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(source, &context);
  ASSERT_TRUE(module);
  std::optional<Kernel> compiled = translateKernel(*module);
  ASSERT_TRUE(compiled);
  Kernel kernel = llvm::cantFail(Kernel::deserialize(compiled->serialize()));
  auto function = llvm::cantFail(Function::load(kernel, {MlaDeviceCpu, 0}));

  std::vector<uint32_t> in(32), out(8);
  std::iota(in.begin(), in.end(), 1);
  auto run = [&](uint64_t width, uint64_t stride) {
    uint64_t arguments[] = {reinterpret_cast<uintptr_t>(out.data()),
                            reinterpret_cast<uintptr_t>(in.data()), width,
                            stride};
    MlaBuffer buffers[] = {{arguments[0], 4 * out.size(), true},
                           {arguments[1], 4 * in.size(), false}};
    return llvm::toString(function->launch({.grid = {1, 1, 1},
                                            .arguments = arguments,
                                            .numArguments = 4,
                                            .buffers = buffers,
                                            .numBuffers = 2}));
  };
  ASSERT_EQ(run(4, 32), "");
  EXPECT_THAT(out, testing::ElementsAre(1, 2, 3, 4, 9, 10, 11, 12));
  ASSERT_EQ(run(3, 64), "");
  EXPECT_THAT(out, testing::ElementsAre(1, 2, 3, 0, 17, 18, 19, 0));
  EXPECT_THAT(run(uint32_t(-1), 64), testing::HasSubstr("not all positive"));
}

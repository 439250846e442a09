//===- SimulatorTensorCopyTest.cpp - Copies through tensor maps -----------===//

#include "SimulatorHarness.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mla::sim::test;
using mla::TensorMap;

namespace {
/// Thread 0 copies one box, and each thread then stores 64 of the shared bytes.
struct BoxCopy : Harness {
  BoxCopy() : Harness("sm_90a", 4) {
    globals = "@full = addrspace(3) global i64 poison";
    pitch = 64;
    TensorMap map{.rank = 2, .elementBytes = 4, .box = {32, 8, 1, 1, 1}};
    map.sizes[0] = {32};
    map.sizes[1] = {16};
    map.strides[0] = {128};
    tensorMaps.assign(2, map);
  }

  TensorMap &map() { return tensorMaps[1]; }
  uint32_t bytes() { return map().elementBytes * llvm::product_of(map().box); }

  std::string body() {
    std::string text = R"(
      %leader = icmp eq i32 %tid, 0
      br i1 %leader, label %copy, label %wait
    copy:
      %param = addrspacecast ptr %map1 to ptr addrspace(101)
      %map = addrspacecast ptr addrspace(101) %param to ptr
      call void @llvm.nvvm.prefetch.tensormap.p0(ptr %map)
      call void @llvm.nvvm.mbarrier.init.shared(ptr addrspace(3) @full, i32 1)
      call i64 @llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta(ptr addrspace(3) @full, i32 BYTES)
      %to = getelementptr i8, ptr addrspace(3) @shared, i32 TARGET
      %far = addrspacecast ptr addrspace(3) %to to ptr addrspace(7)
      COPY
      br label %wait ; copied
    wait:
      call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
      call i1 @llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta(ptr addrspace(3) @full, i32 0)
      %x = load <16 x i32>, ptr addrspace(3) %slot, align 16
      store <16 x i32> %x, ptr addrspace(1) %dst, align 16)";
    std::string operands = "ptr addrspace(3) @full, ptr %map";
    for (int coordinate : corner)
      operands += ", i32 " + std::to_string(coordinate);
    std::string copy = llvm::formatv(
        toCluster ? "tile.{0}d(ptr addrspace(7) %far, {1}, i16 0, i64 0, "
                    "i1 false, i1 false, i32 0)"
                  : "cta.tile.{0}d(ptr addrspace(3) %to, {1}, i64 0, i1 false)",
        corner.size(), operands);
    text = with(text, "COPY",
                "call void @llvm.nvvm.cp.async.bulk.tensor.g2s." + copy);
    return with(with(text, "BYTES", std::to_string(bytes())), "TARGET",
                std::to_string(target));
  }

  std::string copy() { return run(body()); }

  /// Byte number `i` of the box.
  uint8_t expectedByte(unsigned i) {
    int offset = int(i % map().elementBytes),
        rest = int(i / map().elementBytes);
    for (unsigned axis = 0; axis < map().rank; ++axis) {
      int size = int(map().box[axis]), at = corner[axis] + rest % size;
      if (at < 0 || at >= map().sizes[axis].constant)
        return 0;
      offset += at * (axis ? map().strides[axis - 1].constant
                           : int(map().elementBytes));
      rest /= size;
    }
    return reinterpret_cast<uint8_t *>(in.data())[offset];
  }

  std::vector<int> corner = {0, 0};
  unsigned target = 0;
  bool toCluster = false;
};
} // namespace

TEST(SimulatorTensorCopy, CopiesRandomBoxes) {
  for (int round = 0; round < 400; ++round) {
    std::mt19937 random(round);
    auto between = [&](int low, int high) {
      return low + int(random() % (high - low + 1));
    };
    BoxCopy h;
    std::ranges::generate(h.in, std::ref(random));
    TensorMap &map = h.map();
    map.rank = between(2, 5);
    map.elementBytes = 1 << between(0, 2);
    map.swizzleBytes = std::array{0, 32, 64, 128}[round % 4];
    int perChunk = 16 / int(map.elementBytes);
    map.box[0] = map.swizzleBytes ? map.swizzleBytes / map.elementBytes
                                  : between(1, 8) * perChunk;
    map.sizes[0] = {between(1, 12 * perChunk)};
    h.corner = {between(-2, 4) * perChunk};
    for (unsigned axis = 1; axis < map.rank; ++axis) {
      map.box[axis] = between(1, axis == 1 ? 7 : 2);
      map.sizes[axis] = {between(1, 12)};
      map.strides[axis - 1] = {16 * between(1, 40)};
      h.corner.push_back(between(-1, 3));
    }
    h.target = 128 * between(0, 7);
    h.toCluster = between(0, 1);
    ASSERT_EQ(h.copy(), "");

    std::vector<uint8_t> expected(h.threads * h.pitch, 0xff);
    unsigned chunksInSpan = std::max(map.swizzleBytes / 16, 1u);
    for (unsigned i = 0; i < h.bytes(); ++i) {
      unsigned line = (h.target + i) / 128, chunk = i % 128 / 16;
      expected[128 * line + 16 * (chunk ^ line % chunksInSpan) + i % 16] =
          h.expectedByte(i);
    }
    ASSERT_EQ(std::memcmp(h.out.data(), expected.data(), expected.size()), 0)
        << "round " << round;
  }
}

TEST(SimulatorTensorCopy, ReadsOnlyWhatIsInsideTheTensor) {
  BoxCopy h;
  h.map().sizes[0] = {31};
  h.map().sizes[1] = {4};
  h.in.resize(3 * 32 + 31);
  EXPECT_EQ(h.copy(), "");
  h.in.pop_back();
  EXPECT_THAT(h.copy(), HasSubstr("out-of-bounds global"));
}

TEST(SimulatorTensorCopy, ChecksItsOperands) {
  auto errorAfter = [](auto change) {
    BoxCopy h;
    change(h);
    return h.copy();
  };
  EXPECT_THAT(errorAfter([](BoxCopy &h) { h.target = 64; }),
              HasSubstr("not a multiple of 128"));
  EXPECT_THAT(errorAfter([](BoxCopy &h) { h.target = h.sharedBytes - 128; }),
              HasSubstr("out-of-bounds shared"));
  EXPECT_THAT(errorAfter([](BoxCopy &h) { h.corner[0] = 2; }),
              HasSubstr("starts at byte 8"));
  EXPECT_THAT(errorAfter([](BoxCopy &h) { h.corner.push_back(0); }),
              HasSubstr("has rank 2"));
  EXPECT_THAT(errorAfter([](BoxCopy &h) { h.map().strides[0] = {136}; }),
              HasSubstr("sizes [32, 16], strides [136]) is not aligned"));
  EXPECT_THAT(errorAfter([](BoxCopy &h) { h.map().sizes[1] = {0}; }),
              HasSubstr("not all positive"));
  // A map that is not used may be empty.
  EXPECT_EQ(errorAfter([](BoxCopy &h) { h.tensorMaps[0].strides[0] = {-1}; }),
            "");
  BoxCopy h;
  EXPECT_THAT(h.run(with(h.body(), "@full, ptr %map", "@full, ptr null")),
              HasSubstr("not one of the kernel's parameters"));
}

TEST(SimulatorTensorCopy, NeedsAWait) {
  BoxCopy h;
  EXPECT_THAT(h.run(with(h.body(), "call i1 @llvm.nvvm.mbarrier.try", ";")),
              HasSubstr("an async copy may be in flight"));
  EXPECT_THAT(h.run(with(h.body(), "br label %wait ; copied",
                         "call void @llvm.nvvm.mbarrier.inval.shared(ptr "
                         "addrspace(3) @full)\nbr label %wait")),
              HasSubstr("invalidated, but an async copy"));
}

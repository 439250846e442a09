// Decides which partitions run each op of a kernel.

#ifndef MLA_PASSES_GPU_PARTITIONS_ROLES_H
#define MLA_PASSES_GPU_PARTITIONS_ROLES_H

#include "../Support.h"

namespace mla {

/// In the order in which data flows.
enum class Role : uint8_t { Loads, Scores, Sums };
inline constexpr std::array allRoles = {Role::Loads, Role::Scores, Role::Sums};

/// The part of a kernel that one partition runs.
struct Slice {
  llvm::DenseSet<mlir::Operation *> ops;
  /// Includes the results of loops and branches, which keep only these.
  llvm::DenseSet<mlir::Value> values;
  /// For a read of what another partition computed, the value that it brings.
  llvm::DenseMap<mlir::Operation *, mlir::Value> received;
};

class Roles {
public:
  /// Slices the kernel, and adds a buffer for each tile that `Scores` computes
  /// for `Sums`. Reports what keeps it from being partitioned.
  mlir::LogicalResult assign(mlir::func::FuncOp kernel);

  Slice &operator[](Role role) { return slices[size_t(role)]; }

  /// The buffers that another partition reads, each with the one that fills it.
  llvm::DenseMap<mlir::Value, Role> passedBuffers;

private:
  bool spread(mlir::Operation *op);
  std::optional<Role> fillerOf(mlir::Value buffer) const;
  void need(Role role, mlir::Operation *op);
  void need(Role role, mlir::Value value);
  void needBuffer(Role role, mlir::Value buffer);
  void receive(Role reader, mlir::Value tile, Role writer);
  void prefetchForScores(llvm::ArrayRef<mlir::Operation *> ops);
  void refuse(mlir::Location loc, llvm::StringRef cause);

  /// The last role whose dots a value or a buffer depends on. Any partition can
  /// work out the others.
  llvm::DenseMap<mlir::Value, Role> origins;
  std::array<Slice, allRoles.size()> slices;
  bool refused = false;
};

/// Whether the op copies or stores into a buffer.
inline bool fillsBuffer(mlir::Operation *op) {
  return llvm::isa<CopyOp, SharedStoreOp>(op);
}

/// Whether `op` is an innermost loop, and holds dots.
bool isDotLoop(mlir::Operation *op);

} // namespace mla

#endif // MLA_PASSES_GPU_PARTITIONS_ROLES_H

// The C interface of libmla: compile a kernel of the `mla` dialect, load it on
// a device and launch it. Any function may be called from any thread. Work
// that needs more stack than that thread has left moves to a thread of its own.
// No call may be in progress when the process exits.
//
// A function that can fail returns NULL on success, or an error to be freed.

#ifndef MLA_MLA_H
#define MLA_MLA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/// Bytes that the caller owns: a result, or an error's message.
typedef struct MlaString MlaString;
typedef MlaString MlaError;

/// The bytes, which are followed by a NUL.
const char *mlaStringData(const MlaString *string);
size_t mlaStringSize(const MlaString *string);
void mlaStringFree(MlaString *string);

//===--- Compiling --------------------------------------------------------===//

/// A chip that kernels can be compiled for.
typedef struct MlaTarget {
  const char *name;
  /// Those of its usual product. mlaDeviceTarget gives a real device's.
  uint32_t computeUnits;
  /// The most shared memory that a program can have; 0 on the CPU.
  uint32_t sharedBytes;
  /// Programs go round this many dies in turn, and each die has its own L2.
  uint32_t dies;
  /// Its memory's peak bandwidth, if a real device reports it, or else 0.
  uint32_t gigabytesPerSecond;
} MlaTarget;

/// The result is valid for good.
const MlaTarget *mlaTargets(size_t *count);

typedef struct MlaSource {
  const char *text;
  size_t size;
  /// Shown in diagnostics. May be NULL.
  const char *filename;
  /// The name of one of mlaTargets.
  const char *target;
  /// The kernel to compile. May be NULL if there is only one.
  const char *entry;
  /// Compile-time parameters, each as "name=value".
  const char *const *params;
  size_t numParams;
} MlaSource;

/// A compiled kernel, tied to no device.
typedef struct MlaKernel MlaKernel;

typedef enum MlaArgumentKind {
  MlaArgumentPointer,
  MlaArgumentI32,
  MlaArgumentI64,
  MlaArgumentF32
} MlaArgumentKind;

/// Its pointers are valid for as long as the kernel is.
typedef struct MlaKernelInfo {
  const char *target;
  const char *name;
  const MlaArgumentKind *arguments;
  size_t numArguments;
  uint32_t threads;
  /// Dynamic shared memory to ask for at launch.
  uint32_t sharedBytes;
  /// An AMD code object, PTX, or a host object file.
  const char *binary;
  size_t binarySize;
} MlaKernelInfo;

/// Changes with the compiler's code and with the host's CPU features.
const char *mlaBuildId(void);

MlaError *mlaCompile(const MlaSource *source, MlaKernel **kernel);
/// The passes that compile `source`, in order, one on each line. A pass's
/// second run is called "name:2".
MlaError *mlaPassNames(const MlaSource *source, MlaString **names);
/// The IR after one of those. With `locations`, each op says where it is from.
MlaError *mlaIrAfter(const MlaSource *source, const char *pass, bool locations,
                     MlaString **ir);

MlaKernelInfo mlaKernelInfo(const MlaKernel *kernel);
MlaError *mlaKernelLlvmIr(const MlaKernel *kernel, MlaString **ir);
MlaError *mlaKernelAssembly(const MlaKernel *kernel, MlaString **assembly);
/// JSON with the `arguments` as the source declares them, and the `words` of a
/// launch: each an argument itself, or one of its sizes, bases or strides.
MlaString *mlaKernelSignature(const MlaKernel *kernel);
/// A line for each thing that the compiler did or declined, with its place in
/// the source. The wording may change.
MlaString *mlaKernelRemarks(const MlaKernel *kernel);
/// A JSON list of the tensor maps that an sm_90 binary takes after its
/// arguments. Only a host that launches the binary by itself needs it.
MlaString *mlaKernelTensorMaps(const MlaKernel *kernel);
MlaString *mlaKernelSerialize(const MlaKernel *kernel);
/// Refuses bytes that are damaged, or that another build wrote.
MlaError *mlaKernelDeserialize(const char *data, size_t size,
                               MlaKernel **kernel);
void mlaKernelFree(MlaKernel *kernel);

//===--- Running ----------------------------------------------------------===//

typedef enum MlaDeviceKind {
  MlaDeviceCpu,
  MlaDeviceCuda,
  MlaDeviceRocm
} MlaDeviceKind;

typedef struct MlaDevice {
  MlaDeviceKind kind;
  int32_t index;
} MlaDevice;

typedef struct MlaDeviceInfo {
  /// The chip's name, such as "gfx950" or "sm_89".
  char chip[32];
  /// Compute units, multiprocessors, or threads on the CPU.
  uint32_t computeUnits;
} MlaDeviceInfo;

/// Memory that a kernel in the simulator may touch.
typedef struct MlaBuffer {
  uint64_t address;
  uint64_t size;
  bool writable;
} MlaBuffer;

typedef struct MlaLaunch {
  uint32_t grid[3];
  /// One word for each argument, with its value in the low bits.
  const uint64_t *arguments;
  size_t numArguments;
  /// A CUstream or a hipStream_t. On the CPU, a launch returns when it is done.
  void *stream;
  /// Read only by the simulator.
  const MlaBuffer *buffers;
  size_t numBuffers;
} MlaLaunch;

/// A kernel on a device.
typedef struct MlaFunction MlaFunction;

MlaError *mlaQueryDevice(MlaDevice device, MlaDeviceInfo *info);
/// The best target for a device at `rank` 0, and so on, with the device's own
/// units and shared memory. Past the last, the name is NULL.
MlaError *mlaDeviceTarget(MlaDevice device, size_t rank, MlaTarget *target);
/// A GPU target's kernel that is loaded on the CPU runs in the simulator.
MlaError *mlaLoad(const MlaKernel *kernel, MlaDevice device,
                  MlaFunction **function);
MlaError *mlaLaunch(const MlaFunction *function, const MlaLaunch *launch);
/// Code stays on a GPU, where a captured graph may still refer to it.
void mlaFunctionFree(MlaFunction *function);

/// What a launch did to shared memory, summed over its blocks.
typedef struct MlaStatistics {
  /// The bank cycles of loads and stores with no conflict, and the extra ones.
  uint64_t idealCycles;
  uint64_t conflictCycles;
  /// The least that a block's async copies had in flight after a wait that more
  /// copies followed; 0 if there was no such wait.
  uint64_t leastBytesInFlight;
} MlaStatistics;

/// Runs a GPU target's kernel on host memory in the simulator, and counts.
MlaError *mlaSimulate(const MlaKernel *kernel, const MlaLaunch *launch,
                      MlaStatistics *statistics);

/// GPU memory for callers that have no allocator. Both calls are ordered on the
/// default stream, and do not wait.
MlaError *mlaAllocate(MlaDevice device, size_t size, uint64_t *address);
MlaError *mlaDeallocate(MlaDevice device, uint64_t address);

//===--- Bundles ----------------------------------------------------------===//

/// The kernels and launches of one call, such as a decode, on a device.
/// `mla-jit export --bundle` writes the file that it is loaded from.
typedef struct MlaBundle MlaBundle;

typedef enum MlaRole {
  MlaRoleInput,
  MlaRoleOutput,
  /// An array that need not be initialised, and means nothing after a run.
  MlaRoleScratch,
  /// A float that is passed by value, and has a default.
  MlaRoleNumber
} MlaRole;

/// Arrays are dense and row-major. Pointers live as long as the bundle.
typedef struct MlaBundleArgument {
  const char *name;
  MlaRole role;
  /// As PyTorch spells it: "bfloat16", "int32". NULL for a number.
  const char *dtype;
  const int64_t *shape;
  size_t rank;
  /// In bytes.
  size_t size;
  size_t alignment;
  /// A number's default.
  float number;
} MlaBundleArgument;

/// A value for the argument of this name.
typedef struct MlaBinding {
  const char *name;
  /// What `data` holds. NULL for a number.
  const char *dtype;
  /// `size` bytes on the bundle's device, which may be more than are needed.
  const void *data;
  size_t size;
  float number;
} MlaBinding;

/// Compiles a bundle's kernels, and loads them as mlaLoad does.
MlaError *mlaBundleLoad(const char *text, size_t size, MlaDevice device,
                        MlaBundle **bundle);
const MlaBundleArgument *mlaBundleArguments(const MlaBundle *bundle,
                                            size_t *count);
/// Checks the bindings, and then launches in order on `stream`. Each array must
/// be bound once, and one that is written may overlap no other.
MlaError *mlaBundleRun(const MlaBundle *bundle, const MlaBinding *bindings,
                       size_t numBindings, void *stream);
void mlaBundleFree(MlaBundle *bundle);

//===--- Tools ------------------------------------------------------------===//

/// The `main` of mla-opt and of mla-translate. They may end the process.
int mlaOptMain(int argc, char **argv);
int mlaTranslateMain(int argc, char **argv);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif // MLA_MLA_H

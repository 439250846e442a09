// A call's launches on a device, for hosts that have no Python.

#ifndef MLA_BUNDLE_BUNDLE_H
#define MLA_BUNDLE_BUNDLE_H

#include "mla/Bundle/BundleFile.h"
#include "mla/Runtime/Runtime.h"

namespace mla {

/// It may be run from several threads at once.
class Bundle {
public:
  static llvm::Expected<std::unique_ptr<Bundle>> load(llvm::StringRef text,
                                                      MlaDevice device);

  llvm::ArrayRef<MlaBundleArgument> getArguments() const { return arguments; }
  llvm::Error run(llvm::ArrayRef<MlaBinding> bindings, void *stream) const;

private:
  struct Launch {
    const Function *function;
    uint32_t programs;
    /// Constants, and the offsets that arguments are added to.
    std::vector<uint64_t> words;
    /// A word's number, and its argument's.
    std::vector<std::pair<size_t, size_t>> patches;
  };

  explicit Bundle(BundleFile file) : file(std::move(file)) {}

  llvm::Error describeArguments();
  llvm::Error addLaunch(const BundleFile::Launch &launch,
                        llvm::ArrayRef<Kernel> kernels);
  llvm::Expected<size_t> find(llvm::StringRef name) const;
  /// Each argument's address, or its bits.
  llvm::Expected<std::vector<uint64_t>>
  bind(llvm::ArrayRef<MlaBinding> bindings) const;
  llvm::Error checkApart(llvm::ArrayRef<MlaBuffer> buffers) const;

  const BundleFile file;
  std::vector<MlaBundleArgument> arguments;
  std::vector<std::unique_ptr<Function>> functions;
  std::vector<Launch> launches;
};

} // namespace mla

#endif // MLA_BUNDLE_BUNDLE_H

// What a bundle's file holds; docs/c-api.md specifies it.

#ifndef MLA_BUNDLE_BUNDLEFILE_H
#define MLA_BUNDLE_BUNDLEFILE_H

#include "mla/mla.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/JSON.h"

#include <map>

namespace mla {

struct BundleFile {
  /// Owns what an MlaBundleArgument points to.
  struct Argument {
    std::string name;
    MlaRole role = MlaRoleInput;
    std::string dtype;
    std::vector<int64_t> shape;
    uint64_t size = 0;
    uint64_t alignment = 1;
    double number = 0;
  };

  struct Variant {
    /// A key of `sources`.
    std::string source;
    std::string entry;
    std::vector<std::string> params;
    /// The kernel's signature when the launches were laid out.
    llvm::json::Value signature = nullptr;
  };

  /// The bits of a constant, or an argument and the bytes to skip in it.
  struct Word {
    std::optional<std::string> argument;
    uint64_t value = 0;
  };

  struct Launch {
    uint64_t kernel = 0;
    uint64_t programs = 0;
    std::vector<Word> words;
  };

  /// Checks the checksum, the version and the type of each field.
  static llvm::Expected<BundleFile> parse(llvm::StringRef text);

  std::string target;
  std::vector<Argument> arguments;
  /// Linked MLIR, by its file's name.
  std::map<std::string, std::string> sources;
  std::vector<Variant> kernels;
  std::vector<Launch> launches;
};

} // namespace mla

#endif // MLA_BUNDLE_BUNDLEFILE_H

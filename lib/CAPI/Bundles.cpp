// The functions of mla.h that load and run a bundle.

#include "Wrap.h"

#include "mla/Bundle/Bundle.h"

using namespace mla;

struct MlaBundle {
  std::unique_ptr<Bundle> value;
};

MlaError *mlaBundleLoad(const char *text, size_t size, MlaDevice device,
                        MlaBundle **bundle) {
  return produce(bundle, [&] { return Bundle::load({text, size}, device); });
}

const MlaBundleArgument *mlaBundleArguments(const MlaBundle *bundle,
                                            size_t *count) {
  *count = bundle->value->getArguments().size();
  return bundle->value->getArguments().data();
}

MlaError *mlaBundleRun(const MlaBundle *bundle, const MlaBinding *bindings,
                       size_t numBindings, void *stream) {
  return toC(bundle->value->run({bindings, numBindings}, stream));
}

void mlaBundleFree(MlaBundle *bundle) { delete bundle; }

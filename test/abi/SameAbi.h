// Compares a function as we declare it with the vendor's declaration.

#ifndef MLA_TEST_ABI_SAMEABI_H
#define MLA_TEST_ABI_SAMEABI_H

#include <cstddef>
#include <type_traits>

/// Equal, but that we write an enumeration as int, and an opaque or a larger
/// structure for the vendor's.
template <typename Ours, typename Theirs>
constexpr bool sameType() {
  using Mine = std::remove_cv_t<Ours>;
  using Real = std::remove_cv_t<Theirs>;
  if constexpr (std::is_pointer_v<Mine> && std::is_pointer_v<Real>)
    return sameType<std::remove_pointer_t<Mine>, std::remove_pointer_t<Real>>();
  else if constexpr (std::is_enum_v<Real>)
    return sizeof(Mine) == sizeof(Real) && !std::is_floating_point_v<Mine>;
  else if constexpr (std::is_class_v<Real> && std::is_class_v<Mine>)
    return sizeof(Mine) >= sizeof(Real) && alignof(Mine) >= alignof(Real);
  else if constexpr (std::is_class_v<Real>)
    return std::is_void_v<Mine>;
  else
    return std::is_same_v<Mine, Real>;
}

template <typename Ours, typename Theirs>
constexpr bool sameAbi = false;

template <typename R, typename... Args, typename RealR, typename... RealArgs>
constexpr bool sameAbi<R (*)(Args...), RealR (*)(RealArgs...)> =
    sameType<R, RealR>() && (sameType<Args, RealArgs>() && ...);

#define CHECK_FUNCTION(ours, theirs)                                           \
  static_assert(sameAbi<decltype(ours), std::decay_t<decltype(theirs)>>)
#define CHECK_OFFSET(Ours, field, Theirs, theirField)                          \
  static_assert(offsetof(Ours, field) == offsetof(Theirs, theirField))

#endif // MLA_TEST_ABI_SAMEABI_H

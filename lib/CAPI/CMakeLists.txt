mla_add_library(MlaCAPI
  Api.cpp
  Bundles.cpp
  HostSignals.cpp
  Inspect.cpp
  OldGlibc.cpp
  Tools.cpp
)

# The core: all of our objects and LLVM, behind the C API of mla.h.
add_library(mla SHARED ${PROJECT_BINARY_DIR}/Precompiled.cpp)
add_library(mla::mla ALIAS mla)
target_link_libraries(mla PRIVATE mla-objects)
target_include_directories(mla INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
# The build id is the cache key. The library's threads outlive any dlclose.
target_link_options(mla PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--build-id=fast,-z,defs,-z,nodelete)
# LLVM's archives need a newer libstdc++ than manylinux_2_34 promises.
target_link_options(mla PRIVATE -static-libstdc++)

set(symbol _ZN4llvm3sys18RemoveFileOnSignalENS_9StringRefEPNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)
target_link_options(mla PRIVATE LINKER:--wrap=${symbol})
set_source_files_properties(HostSignals.cpp PROPERTIES
  COMPILE_DEFINITIONS MLA_REMOVE_FILE_ON_SIGNAL="${symbol}")

install(TARGETS mla EXPORT mlaConfig LIBRARY DESTINATION lib)
install(EXPORT mlaConfig NAMESPACE mla:: DESTINATION lib/cmake/mla)
install(FILES ${PROJECT_SOURCE_DIR}/include/mla/mla.h DESTINATION include/mla)

# The core: all of our objects and LLVM, behind the C API of mla.h.
add_library(mla SHARED ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(mla PRIVATE mla-objects)
target_include_directories(mla INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_options(mla PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-z,defs,-z,pack-relative-relocs,--build-id=fast)

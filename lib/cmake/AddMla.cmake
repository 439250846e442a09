# How a folder adds generated files and sources to the core library.

# Include paths and flags for all code that sees LLVM.
add_library(mla-headers INTERFACE)
target_include_directories(mla-headers INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(mla-headers SYSTEM INTERFACE
  ${PROJECT_BINARY_DIR}/include ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(mla-headers INTERFACE
  -fvisibility=hidden -fvisibility-inlines-hidden -ffunction-sections)

# Every object of the core. The shared library and the unit tests link this.
add_library(mla-objects INTERFACE)
target_link_libraries(mla-objects INTERFACE mla-headers mla-upstream)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(mla-pch OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(mla-pch PRIVATE mla-headers)
target_precompile_headers(mla-pch PRIVATE ${CMAKE_CURRENT_LIST_DIR}/Precompiled.h)

add_custom_target(mla-generated)

# mla_tablegen(Ops.td Dialect/Ops.h.inc -gen-op-decls) generates the file that
# is included as "mla/Dialect/Ops.h.inc".
function(mla_tablegen source output)
  cmake_path(ABSOLUTE_PATH source)
  set(path ${PROJECT_BINARY_DIR}/include/mla/${output})
  cmake_path(GET path PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} ${source} ${includes} -I${CMAKE_CURRENT_SOURCE_DIR}
            -I${PROJECT_SOURCE_DIR}/include --write-if-changed -o ${path} -d ${path}.d
    DEPENDS ${source} DEPFILE ${path}.d VERBATIM)
  string(MAKE_C_IDENTIFIER "generate ${output}" target)
  add_custom_target(${target} DEPENDS ${path})
  add_dependencies(mla-generated ${target})
endfunction()

# mla_add_library(Name SOURCES... [NO_PCH] [UNITY] [DEPENDS targets...]) compiles
# sources into the core. Use NO_PCH for a library that sets compile options of its
# own. With UNITY, a folder's files are one translation unit, so their local names
# must differ. clang-tidy spends ten seconds on MLIR's headers in each unit.
function(mla_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "NO_PCH;UNITY" "" "SOURCES;DEPENDS")
  add_library(${name} OBJECT ${ARG_UNPARSED_ARGUMENTS} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE mla-headers)
  add_dependencies(${name} mla-generated ${ARG_DEPENDS})
  if(ARG_UNITY)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    foreach(source IN LISTS ARG_UNPARSED_ARGUMENTS)
      cmake_path(GET source PARENT_PATH folder)
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name}${folder})
    endforeach()
  endif()
  if(NOT ARG_NO_PCH)
    target_precompile_headers(${name} REUSE_FROM mla-pch)
  endif()
  target_link_libraries(mla-objects INTERFACE $<TARGET_OBJECTS:${name}>)
  add_dependencies(mla-objects ${name})
endfunction()

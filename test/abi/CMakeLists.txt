find_package(Python REQUIRED COMPONENTS Interpreter)

add_library(mla-abi-checks OBJECT EXCLUDE_FROM_ALL CheckDlpack.cpp CheckHip.cpp)
target_include_directories(mla-abi-checks PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(mla-abi-checks SYSTEM PRIVATE ${Python_SITELIB}/torch/include)
target_compile_definitions(mla-abi-checks PRIVATE __HIP_PLATFORM_AMD__)

add_library(mla-stand-in-hip MODULE EXCLUDE_FROM_ALL StandInHip.cpp)
target_link_libraries(mla-stand-in-hip PRIVATE mla)
target_compile_definitions(mla-stand-in-hip PRIVATE __HIP_PLATFORM_AMD__)
# In a folder of its own, where nothing but a test will find it.
set_target_properties(mla-stand-in-hip PROPERTIES
  OUTPUT_NAME amdhip64 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Like PyTorch's library of that name, it links one HIP of those that are loaded.
add_library(mla-stand-in-torch SHARED EXCLUDE_FROM_ALL StandInTorch.cpp)
add_dependencies(mla-stand-in-torch mla-stand-in-hip)
target_link_options(mla-stand-in-torch PRIVATE
  LINKER:--no-as-needed $<TARGET_FILE:mla-stand-in-hip>)
set_target_properties(mla-stand-in-torch PROPERTIES
  OUTPUT_NAME torch_hip LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

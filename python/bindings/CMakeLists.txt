find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 REQUIRED CONFIG HINTS ${Python_SITELIB}/pybind11)

pybind11_add_module(_core NO_EXTRAS
  Array.cpp Handles.cpp Launch.cpp Module.cpp Overlap.cpp Torch.cpp)
target_link_libraries(_core PRIVATE mla::mla)
target_compile_options(_core PRIVATE -O2)
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _core LIBRARY DESTINATION . COMPONENT Python)

find_package(GTest REQUIRED CONFIG)

add_executable(mla-unit-tests EXCLUDE_FROM_ALL
  ${PROJECT_BINARY_DIR}/Precompiled.cpp
  AmdWaitCheckTest.cpp
  ChannelTest.cpp
  LayoutTest.cpp
  SimulatorArithmeticTest.cpp
  SimulatorLaneTest.cpp
  SimulatorMatrixTest.cpp
  SimulatorMbarrierTest.cpp
  SimulatorProgramTest.cpp
  SimulatorRaceTest.cpp
  SimulatorTensorCopyTest.cpp
  TensorMapTest.cpp
)
target_link_libraries(mla-unit-tests PRIVATE mla-objects GTest::gtest_main GTest::gmock)
set_source_files_properties(ChannelTest.cpp PROPERTIES COMPILE_DEFINITIONS
  ATTENTION="${PROJECT_SOURCE_DIR}/test/Passes/Inputs/attention.mlir")
add_dependencies(mla-unit-tests mla-generated)

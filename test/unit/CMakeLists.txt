find_package(GTest REQUIRED CONFIG)

add_executable(mla-unit-tests EXCLUDE_FROM_ALL
  ${PROJECT_BINARY_DIR}/Precompiled.cpp
  AmdWaitCheckTest.cpp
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
add_dependencies(mla-unit-tests mla-generated)

add_subdirectory(abi)
add_subdirectory(unit)

add_custom_target(mla-tests)
add_dependencies(mla-tests mla-abi-checks mla-stand-in-torch mla-unit-tests)

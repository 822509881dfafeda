find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

# tests/LAYER/*.cc becomes LAYER_test. The tests' own code is not optimized, which halves its build time.
add_custom_target(unit_tests)
foreach(layer core graph kernels runtime data calibration validation targets passes options search report pipeline)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cc)
  if(sources)
    add_executable(${layer}_test ${sources})
    target_compile_options(${layer}_test PRIVATE -O0)
    target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
    target_link_libraries(${layer}_test PRIVATE mpconvert_${layer} GTest::gtest_main GTest::gmock rapidcheck hwy::hwy)
    add_dependencies(unit_tests ${layer}_test)
    add_test(NAME ${layer} COMMAND ${layer}_test --gtest_brief=1)
    set_tests_properties(${layer} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
  endif()
endforeach()
# Our rounding is held against oneDNN's own 16-bit products, on the CPUs that have them.
target_link_libraries(runtime_test PRIVATE DNNL::dnnl)
target_compile_definitions(data_test PRIVATE MPCONVERT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

target_compile_definitions(runtime_test PRIVATE MPCONVERT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME onnx_suite_sse41 COMMAND runtime_test --gtest_brief=1 --gtest_filter=OnnxSuite.*)
set_tests_properties(onnx_suite_sse41 PROPERTIES ENVIRONMENT "ONEDNN_MAX_CPU_ISA=SSE41")

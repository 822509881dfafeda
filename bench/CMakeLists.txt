# bench/NAME.cc becomes build/NAME.
add_custom_target(benchmarks)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE mpconvert_pipeline DNNL::dnnl)
  add_dependencies(benchmarks ${name})
endforeach()

# Parsing the standard headers takes a third of a typical file's build time, so they are precompiled once for each set
# of compiler flags. A target uses one by target_precompile_headers(TARGET REUSE_FROM precompiled_NAME).
function(add_precompiled name)
  cmake_parse_arguments(ARG "" "" "OPTIONS;LIBRARIES;HEADERS" ${ARGN})
  set(headers algorithm array bit cmath functional map memory mutex numeric optional set span stdexcept string
              string_view unordered_map unordered_set variant vector ${ARG_HEADERS})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  file(CONFIGURE OUTPUT empty.cc CONTENT "")
  add_library(precompiled_${name} STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
  target_compile_options(precompiled_${name} PRIVATE ${ARG_OPTIONS})
  target_link_libraries(precompiled_${name} PRIVATE ${ARG_LIBRARIES})
  target_precompile_headers(precompiled_${name} PRIVATE ${headers})
  # GCC's precompiled headers differ from run to run. With CCACHE_PCH_EXTSUM, ccache hashes this file in their place.
  file(CONFIGURE OUTPUT CMakeFiles/precompiled_${name}.dir/cmake_pch.hxx.gch.sum
       CONTENT "${CMAKE_CXX_COMPILER} ${headers}")
endfunction()

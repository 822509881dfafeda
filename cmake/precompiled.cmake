# Parsing the standard headers takes a third of a typical file's build time. Targets of one group, which must have the
# same compiler flags, share one precompiled copy.
set(standard_headers algorithm array bit cmath functional map memory mutex numeric optional set span stdexcept string
                     string_view unordered_map unordered_set variant vector)

function(use_precompiled_headers target group)
  get_property(owner GLOBAL PROPERTY precompiled_${group})
  if(owner)
    target_precompile_headers(${target} REUSE_FROM ${owner})
    return()
  endif()
  set_property(GLOBAL PROPERTY precompiled_${group} ${target})
  set(headers ${standard_headers} ${ARGN})
  list(TRANSFORM headers REPLACE ".+" "<\\0>")
  target_precompile_headers(${target} PRIVATE ${headers})
  # GCC's precompiled headers differ from run to run. With CCACHE_PCH_EXTSUM, ccache hashes this file in their place.
  file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.gch.sum CONTENT "${CMAKE_CXX_COMPILER} ${headers}")
endfunction()

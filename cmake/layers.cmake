add_precompiled(plain)
add_precompiled(threaded LIBRARIES OpenMP::OpenMP_CXX)
add_precompiled(cold OPTIONS -Os HEADERS filesystem)

# One library per folder. USES names the layers below it, LIBRARIES the packages that only it may include.
# COLD layers run once on little data: optimizing them for size halves their build time.
function(add_layer name)
  cmake_parse_arguments(ARG "COLD" "" "USES;LIBRARIES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cc ${name}/*.h)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$|/ort/child/")
  list(TRANSFORM ARG_USES PREPEND mpconvert_)
  add_library(mpconvert_${name} STATIC ${sources})
  set_target_properties(mpconvert_${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(mpconvert_${name} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
  target_link_libraries(mpconvert_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_LIBRARIES})
  if(MPCONVERT_UNITY)
    compile_in_groups(mpconvert_${name} "${sources}")
  endif()
  if(ARG_COLD)
    target_compile_options(mpconvert_${name} PRIVATE -Os)
    target_precompile_headers(mpconvert_${name} REUSE_FROM precompiled_cold)
  elseif(OpenMP::OpenMP_CXX IN_LIST ARG_LIBRARIES)
    target_precompile_headers(mpconvert_${name} REUSE_FROM precompiled_threaded)
  else()
    target_precompile_headers(mpconvert_${name} REUSE_FROM precompiled_plain)
  endif()
endfunction()

add_layer(core LIBRARIES hwy::hwy OpenMP::OpenMP_CXX OpenSSL::Crypto fmt::fmt simdutf::simdutf)
add_layer(graph USES core LIBRARIES ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
add_layer(kernels USES graph LIBRARIES DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
add_layer(runtime USES kernels LIBRARIES nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_layer(data USES runtime LIBRARIES nlohmann_json::nlohmann_json libzip::zip ZLIB::ZLIB PNG::PNG JPEG::JPEG
                                      found::webp found::webpdemux found::sndfile found::soxr simdutf::simdutf)
add_layer(calibration USES data LIBRARIES nlohmann_json::nlohmann_json hwy::hwy simdutf::simdutf)
add_layer(validation USES calibration LIBRARIES hwy::hwy)
add_layer(targets COLD USES validation)
add_layer(passes USES targets LIBRARIES hwy::hwy)
add_layer(options COLD USES passes LIBRARIES nlohmann_json::nlohmann_json)
add_layer(search USES options)
add_layer(report COLD USES search LIBRARIES nlohmann_json::nlohmann_json fmt::fmt)
add_layer(pipeline COLD USES report LIBRARIES nlohmann_json::nlohmann_json)
add_layer(cli COLD USES pipeline LIBRARIES CLI11::CLI11)

string(JOIN ", " libraries "ONNX ${ONNX_VERSION}" "Protobuf ${Protobuf_VERSION}" "oneDNN ${dnnl_VERSION}"
       "Highway ${hwy_VERSION}" "OpenSSL ${OPENSSL_VERSION}" "zlib ${ZLIB_VERSION}" "libzip ${libzip_VERSION}"
       "libpng ${PNG_VERSION_STRING}" "libjpeg ${JPEG_VERSION}" "CLI11 ${CLI11_VERSION}"
       "nlohmann/json ${nlohmann_json_VERSION}" "fmt ${fmt_VERSION}" "simdutf ${simdutf_VERSION}")
set_property(SOURCE core/version.cc PROPERTY COMPILE_DEFINITIONS MPCONVERT_VERSION="${PROJECT_VERSION}"
                                                                 MPCONVERT_LIBRARIES="${libraries}")

add_executable(mpconvert cli/main.cc)
target_link_libraries(mpconvert PRIVATE mpconvert_cli)
# An RPATH, unlike a RUNPATH, is searched before LD_LIBRARY_PATH, which often holds another Protobuf or libstdc++.
target_link_options(mpconvert PRIVATE LINKER:--disable-new-dtags)
# Graphs are many small objects. On 100,000 nodes, glibc's malloc makes a conversion take 1.7 times as long.
find_library(JEMALLOC_LIBRARY jemalloc)
if(JEMALLOC_LIBRARY AND NOT MPCONVERT_SANITIZERS)
  target_link_libraries(mpconvert PRIVATE -Wl,--push-state,--no-as-needed ${JEMALLOC_LIBRARY} -Wl,--pop-state)
endif()

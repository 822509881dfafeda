# The libraries that mpconvert links. An installation that does not carry them finds them with this file too.
find_package(OpenMP REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
find_package(libzip CONFIG REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(simdutf CONFIG REQUIRED)

# Not every build of these comes with a CMake package.
foreach(name_and_header webp:webp/decode.h webpdemux:webp/demux.h sndfile:sndfile.h mpg123:mpg123.h soxr:soxr.h
                        uv:uv.h)
  string(REGEX MATCH "(.*):(.*)" name ${name_and_header})
  set(name ${CMAKE_MATCH_1})
  find_path(MPCONVERT_${name}_HEADERS ${CMAKE_MATCH_2} REQUIRED)
  find_library(MPCONVERT_${name}_LIBRARY ${name} REQUIRED)
  if(NOT TARGET found::${name})
    add_library(found::${name} SHARED IMPORTED)
    set_target_properties(found::${name} PROPERTIES IMPORTED_LOCATION ${MPCONVERT_${name}_LIBRARY}
                                                    INTERFACE_INCLUDE_DIRECTORIES ${MPCONVERT_${name}_HEADERS})
  endif()
endforeach()

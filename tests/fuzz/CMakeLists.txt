# The parsers alone, as a static library: the linker takes what they call, so the kernels need not be built.
set(root ${PROJECT_SOURCE_DIR})
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/data/*.cc ${root}/calibration/*.cc ${root}/options/*.cc)
add_library(fuzzed STATIC ${sources})
target_link_libraries(fuzzed PUBLIC mpconvert_graph nlohmann_json::nlohmann_json libzip::zip ZLIB::ZLIB PNG::PNG
                                    JPEG::JPEG hwy::hwy simdutf::simdutf found::webp found::webpdemux found::sndfile
                                    found::soxr)

add_executable(fuzz_parsers parsers.cc)
target_link_libraries(fuzz_parsers PRIVATE fuzzed)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)

# The parsers alone, as a static library: the linker takes what they call, so the kernels need not be built.
set(src ${PROJECT_SOURCE_DIR}/src)
file(GLOB sources CONFIGURE_DEPENDS ${src}/data/*.cc ${src}/calibration/*.cc ${src}/pipeline/config/*.cc)
add_library(fuzzed STATIC ${sources} ${src}/pipeline/paths.cc ${src}/pipeline/text_io.cc)
target_link_libraries(fuzzed PUBLIC mpconvert_graph nlohmann_json::nlohmann_json libzip::zip ZLIB::ZLIB PNG::PNG
                                    JPEG::JPEG hwy::hwy)

add_executable(fuzz_parsers parsers.cc)
target_link_libraries(fuzz_parsers PRIVATE fuzzed)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)

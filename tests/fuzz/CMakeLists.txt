add_executable(fuzz_parsers parsers.cc)
target_link_libraries(fuzz_parsers PRIVATE mpconvert_options)
target_link_options(fuzz_parsers PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)

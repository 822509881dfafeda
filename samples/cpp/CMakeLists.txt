# cmake -S samples/cpp -B build-sample -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-sample
cmake_minimum_required(VERSION 3.20)
project(to_fp16 LANGUAGES CXX)

find_package(mpconvert 0.1 REQUIRED)
add_executable(to_fp16 to_fp16.cc)
target_link_libraries(to_fp16 PRIVATE mpconvert::mpconvert)

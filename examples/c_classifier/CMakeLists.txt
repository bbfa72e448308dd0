#   edge convert examples/digits/digits.onnx --to c -o digits
#   cmake -S examples/c_classifier -B build -DMODEL="$PWD/digits" && cmake --build build
#   build/classify examples/digits/seven.pgm
cmake_minimum_required(VERSION 3.13)
project(classify C)

set(MODEL "" CACHE PATH "The folder that edge convert wrote")
add_subdirectory("${MODEL}" digits)

add_executable(classify main.c)
target_link_libraries(classify digits edge_pool)

# cmake -S . -B build -Dhybrid_DIR="$(hybrid-tools config --cmake-dir)" && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(hybrid_examples LANGUAGES CXX)

find_package(hybrid REQUIRED)
find_path(STB_INCLUDE_DIR stb/stb_image.h REQUIRED)

add_executable(classify_digit classify_digit.cpp)
target_include_directories(classify_digit SYSTEM PRIVATE ${STB_INCLUDE_DIR})
target_link_libraries(classify_digit PRIVATE hybrid::hybrid)

add_executable(semantic_search semantic_search.cpp)
target_link_libraries(semantic_search PRIVATE hybrid::hybrid)

add_executable(similarity similarity.cpp)
target_link_libraries(similarity PRIVATE hybrid::hybrid)

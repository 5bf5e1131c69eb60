# Builds the runtime library. A wheel's build adds the Python module; a cross build takes this folder as a subdirectory.
cmake_minimum_required(VERSION 3.18)
project(hybrid LANGUAGES CXX)

option(HYBRID_TESTS "Build the C++ tests, with warnings as errors" OFF)
set(HYBRID_SANITIZE "" CACHE STRING "Sanitizers for the tests, such as address,undefined or thread")

if(HYBRID_TESTS)
  add_compile_options(-Wall -Wextra -Werror)
  if(HYBRID_SANITIZE)
    add_compile_options(-g -fsanitize=${HYBRID_SANITIZE} -fno-sanitize-recover=all)
    add_link_options(-fsanitize=${HYBRID_SANITIZE})
  endif()
endif()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
add_library(hybrid STATIC ${sources})
add_library(hybrid::hybrid ALIAS hybrid)
set_target_properties(hybrid PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_compile_features(hybrid PUBLIC cxx_std_17)
# box_nms must round as the interpreter does, and its comparisons must vectorise.
target_compile_options(hybrid PRIVATE -ffp-contract=off -fno-trapping-math)
target_include_directories(hybrid PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(hybrid PUBLIC -pthread ${CMAKE_DL_LIBS})

if(HYBRID_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(SKBUILD AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  find_package(pybind11 CONFIG REQUIRED)
  file(GLOB bindings CONFIGURE_DEPENDS python/*.cpp)
  pybind11_add_module(hybrid_runtime NO_EXTRAS ${bindings})
  target_include_directories(hybrid_runtime PRIVATE src)
  target_link_libraries(hybrid_runtime PRIVATE hybrid Python::NumPy)
  install(TARGETS hybrid_runtime DESTINATION .)

  # Beside the module, where `hybrid-tools config` finds it in an editable install too.
  set(sdk hybrid_sdk)
  install(TARGETS hybrid EXPORT hybrid ARCHIVE DESTINATION ${sdk}/lib INCLUDES DESTINATION ${sdk}/include)
  install(EXPORT hybrid NAMESPACE hybrid:: FILE hybrid-config.cmake DESTINATION ${sdk}/lib/cmake/hybrid)
  install(DIRECTORY include src DESTINATION ${sdk})
  install(FILES CMakeLists.txt DESTINATION ${sdk})
  if(SKBUILD_PROJECT_VERSION)
    include(CMakePackageConfigHelpers)
    write_basic_package_version_file(hybrid-config-version.cmake VERSION ${SKBUILD_PROJECT_VERSION}
                                     COMPATIBILITY AnyNewerVersion)
    install(FILES ${PROJECT_BINARY_DIR}/hybrid-config-version.cmake DESTINATION ${sdk}/lib/cmake/hybrid)
  endif()
endif()

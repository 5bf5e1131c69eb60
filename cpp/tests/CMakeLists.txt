enable_language(C)

add_executable(runtime_test runtime_test.cpp)
target_include_directories(runtime_test PRIVATE ../src)
target_link_libraries(runtime_test PRIVATE hybrid)
add_test(NAME runtime COMMAND runtime_test)

# The sample holds x86-64 code.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(sample ${PROJECT_SOURCE_DIR}/../tests/deploy/format1.model)
  add_executable(model_test model_test.cpp)
  target_include_directories(model_test PRIVATE ../src)
  add_executable(c_api_test c_api_test.c)
  foreach(name model c_api)
    target_link_libraries(${name}_test PRIVATE hybrid)
    add_test(NAME ${name} COMMAND ${name}_test ${sample})
  endforeach()
endif()

# Another project, which uses an installed gin-anvil.
cmake_minimum_required(VERSION 3.16)
project(consumer C)

find_package(gin-anvil 0.1 REQUIRED)
add_executable(ring ring.c)
target_link_libraries(ring PRIVATE gin-anvil::gin-anvil)

if(NOT EXISTS "${gin-anvil_AMDGCN_BITCODE}" OR NOT EXISTS "${gin-anvil_NVPTX_BITCODE}")
  message(FATAL_ERROR "The package does not lead to the bitcode")
endif()

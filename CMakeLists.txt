cmake_minimum_required(VERSION 3.22)
project(ration VERSION 0.2.0 DESCRIPTION "A central rate-limit service for API gateways" LANGUAGES C)

option(RATION_SERVER "Build the server; off, only the client library is built" ${PROJECT_IS_TOP_LEVEL})
option(RATION_TESTS "Build the unit tests, examples and benchmark tools" OFF)
option(RATION_WERROR "Treat compiler warnings as errors" OFF)
set(RATION_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(GNUInstallDirs)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_definitions(_GNU_SOURCE)

set(RATION_WARNINGS -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wvla
  $<$<BOOL:${RATION_WERROR}>:-Werror>)

if(RATION_SANITIZE)
  add_compile_options(-fsanitize=${RATION_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RATION_SANITIZE})
  add_compile_definitions(RATION_CHECK_MEMORY)
else()
  add_compile_options(-fstack-protector-strong -fno-plt)
  add_link_options(-Wl,-z,relro,-z,now)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c>=1.4)
pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2>=1.52)
pkg_check_modules(GNUTLS REQUIRED IMPORTED_TARGET gnutls>=3.7)
find_program(PROTOC_C protoc-c REQUIRED)

add_subdirectory(client)

if(RATION_SERVER)
  # The way of a call crosses many small files.
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION_RELEASE ON)
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE STREQUAL Release)
    # By default, GCC has spent its budget for inlining before it gets to all of those.
    add_compile_options(--param=inline-unit-growth=150 --param=max-inline-insns-auto=60)
    add_link_options(--param=inline-unit-growth=150)
  endif()
  # GCC would clear each small struct with `rep stos`, which is slow to start.
  include(CheckCCompilerFlag)
  check_c_compiler_flag(-mstringop-strategy=libcall HAS_STRINGOP_STRATEGY)
  if(HAS_STRINGOP_STRATEGY)
    add_compile_options(-mstringop-strategy=libcall)
  endif()
  add_subdirectory(proto)
  add_subdirectory(server)
  include(deploy/debian/packages.cmake)
endif()

if(RATION_TESTS)
  add_subdirectory(tests)
endif()

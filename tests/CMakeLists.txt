pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(load bench/load.c)
add_executable(round_trip bench/round_trip.c)
target_link_libraries(round_trip PRIVATE ration::static PkgConfig::HIREDIS)

if(RATION_SANITIZE MATCHES fuzzer)
  add_executable(fuzz fuzz/targets.c)
  target_link_libraries(fuzz PRIVATE ration_server)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(load bench/load.c)
add_executable(round_trip bench/round_trip.c)
target_link_libraries(round_trip PRIVATE ration::static PkgConfig::HIREDIS)

pkg_check_modules(HIREDIS REQUIRED IMPORTED_TARGET hiredis)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(load load.c protocols.c)
target_link_libraries(load PRIVATE PkgConfig::GNUTLS)
add_executable(round_trip round_trip.c)
target_link_libraries(round_trip PRIVATE ration::static PkgConfig::HIREDIS)

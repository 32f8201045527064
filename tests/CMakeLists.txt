pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_executable(client_driver integration/client_driver.c)
target_link_libraries(client_driver PRIVATE ration::static)
add_executable(fleet_replay integration/fleet_replay.c)
target_link_libraries(fleet_replay PRIVATE ration_server)
add_library(faults MODULE integration/faults.c)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source IN LISTS unit_tests)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE PkgConfig::CMOCKA
    $<IF:$<STREQUAL:${name},test_backoff>,ration::ration,ration_server>)
endforeach()

# It defines what it stands in for, and so keeps the real ones from being linked.
pkg_check_modules(LUA REQUIRED IMPORTED_TARGET lua5.4)
file(GLOB simulation CONFIGURE_DEPENDS simulation/*.c)
add_executable(test_replicas ${simulation})
target_link_libraries(test_replicas PRIVATE ration_server PkgConfig::CMOCKA PkgConfig::LUA)
target_compile_definitions(test_replicas PRIVATE FAKE_VALKEY_SOURCE="${CMAKE_CURRENT_SOURCE_DIR}/simulation/fake_valkey.lua")
target_link_options(test_replicas PRIVATE -Wl,--wrap=usleep,--wrap=clock_gettime)

if(RATION_SANITIZE MATCHES fuzzer)
  file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/*.c)
  add_executable(fuzz ${fuzz_targets})
  target_link_libraries(fuzz PRIVATE ration_server -fsanitize=fuzzer)
  add_executable(fuzz_client fuzz/client/replies.c)
  target_include_directories(fuzz_client PRIVATE ../client/src)
  target_include_directories(fuzz_client SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/client/generated)
  target_link_libraries(fuzz_client PRIVATE ration::static -fsanitize=fuzzer)
endif()

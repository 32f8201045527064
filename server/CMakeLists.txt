pkg_check_modules(SERVER_LIBS REQUIRED IMPORTED_TARGET
  libmicrohttpd>=0.9.75 lmdb libuv>=1.44 yaml-0.1 jansson libsodium nettle zlib libcurl hiredis libsystemd)
pkg_check_modules(XXHASH REQUIRED libxxhash>=0.8)
find_library(UNISTRING unistring REQUIRED)
find_library(CSV csv REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "cli/main\\.c$")

# Everything but main, so that tests can link it.
add_library(ration_server STATIC ${sources})
target_include_directories(ration_server PUBLIC .)
target_include_directories(ration_server SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})
target_compile_definitions(ration_server PUBLIC RATION_VERSION="${PROJECT_VERSION}")
target_link_libraries(ration_server PUBLIC ration_proto PkgConfig::SERVER_LIBS PkgConfig::NGHTTP2
  PkgConfig::GNUTLS ${UNISTRING} ${CSV} Threads::Threads)
# Assertions stay on: a restart loses nothing, and a wrong answer might.
target_compile_options(ration_server PRIVATE ${RATION_WARNINGS} PUBLIC -UNDEBUG)

# Link-time optimisation does not follow a file that the assembler includes.
function(embed source file)
  cmake_path(ABSOLUTE_PATH file OUTPUT_VARIABLE path)
  set_source_files_properties(${source} PROPERTIES COMPILE_DEFINITIONS EMBEDDED_FILE="${path}"
    OBJECT_DEPENDS ${path} COMPILE_OPTIONS -fno-lto)
endfunction()
embed(api/reflection.c ${RATION_SERVED_DESCRIPTORS})
embed(fleet/counters/commit.c fleet/counters/commit.lua)
embed(fleet/counters/recovery.c fleet/counters/beacon.lua)
embed(fleet/counters/sweeper.c fleet/counters/sweeper.lua)
embed(fleet/membership/roster.c fleet/membership/roster.lua)
embed(fleet/accounts/account_sync.c fleet/accounts/account_sync.lua)
embed(fleet/archive/archive_sync.c fleet/archive/archive_sync.lua)
embed(fleet/activity/activity_sync.c fleet/activity/activity_sync.lua)

set(dashboard ${CMAKE_CURRENT_SOURCE_DIR}/admin/dashboard/)
file(GLOB dashboard_files CONFIGURE_DEPENDS ${dashboard}*.html ${dashboard}*.css ${dashboard}*.js)
foreach(path IN LISTS dashboard_files)
  cmake_path(GET path FILENAME name)
  string(MAKE_C_IDENTIFIER dashboard_${name} symbol)
  string(APPEND dashboard_list "DASHBOARD_FILE(${symbol}, \"${name}\")\n")
endforeach()
file(CONFIGURE OUTPUT dashboard_files.inc CONTENT "${dashboard_list}")
set_source_files_properties(admin/dashboard.c PROPERTIES COMPILE_DEFINITIONS DASHBOARD_FOLDER="${dashboard}"
  OBJECT_DEPENDS "${dashboard_files}" INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR} COMPILE_OPTIONS -fno-lto)

add_executable(ration_program cli/main.c)
set_target_properties(ration_program PROPERTIES OUTPUT_NAME ration
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(ration_program PRIVATE ration_server)
target_compile_options(ration_program PRIVATE ${RATION_WARNINGS})

set(deploy ${PROJECT_SOURCE_DIR}/deploy)
add_custom_command(OUTPUT ration.1 DEPENDS ration_program ${deploy}/manual.cmake ${deploy}/ration.1.in
  COMMAND ${CMAKE_COMMAND} -D PROGRAM=$<TARGET_FILE:ration_program> -D VERSION=${PROJECT_VERSION}
    -D PAGE=ration.1 -P ${deploy}/manual.cmake)
add_custom_target(ration_manual ALL DEPENDS ration.1)

install(TARGETS ration_program COMPONENT server)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/proto/ration DESTINATION ${CMAKE_INSTALL_DATADIR}/ration/proto
  COMPONENT server)
install(DIRECTORY ${deploy}/policies ${deploy}/gateways ${deploy}/examples DESTINATION ${CMAKE_INSTALL_DATADIR}/ration
  COMPONENT server)
install(FILES ${deploy}/policy.schema.json ${deploy}/prometheus/alerts.yaml
  DESTINATION ${CMAKE_INSTALL_DATADIR}/ration COMPONENT server)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ration.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT server)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ TYPE DOC COMPONENT server)

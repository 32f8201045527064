set(proto ${PROJECT_SOURCE_DIR}/proto/ration/v1/ration.proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(outputs ${generated}/ration/v1/ration.pb-c.c ${generated}/ration/v1/ration.pb-c.h)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${outputs} DEPENDS ${proto}
  COMMAND ${PROTOC_C} -I ${PROJECT_SOURCE_DIR}/proto --c_out=${generated} ${proto})

file(GLOB sources CONFIGURE_DEPENDS src/*.c)
set(libraries PkgConfig::PROTOBUF_C PkgConfig::NGHTTP2 PkgConfig::GNUTLS Threads::Threads)
add_library(ration_objects OBJECT ${sources} ${outputs})
target_include_directories(ration_objects PRIVATE include)
target_include_directories(ration_objects SYSTEM PRIVATE ${generated})
target_link_libraries(ration_objects PRIVATE ${libraries})
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${RATION_WARNINGS}")

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ration)

function(add_client_library kind alias)
  string(TOUPPER ${kind} type)
  add_library(ration_${kind} ${type} $<TARGET_OBJECTS:ration_objects>)
  add_library(ration::${alias} ALIAS ration_${kind})
  set_target_properties(ration_${kind} PROPERTIES OUTPUT_NAME ration EXPORT_NAME ${alias}
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE C)
  target_include_directories(ration_${kind} INTERFACE
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(ration_${kind} PRIVATE ${libraries})
  install(TARGETS ration_${kind} EXPORT ration-${kind} COMPONENT client)
  install(EXPORT ration-${kind} NAMESPACE ration:: DESTINATION ${package_dir} COMPONENT client)
endfunction()
add_client_library(shared ration)
add_client_library(static static)

# Relative to the file itself, so that `cmake --install --prefix` needs no new configure.
file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(ration.pc.in ration.pc @ONLY)
write_basic_package_version_file(ration-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES include/ration.h TYPE INCLUDE COMPONENT client)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ration.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT client)
install(FILES ration-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/ration-config-version.cmake
  DESTINATION ${package_dir} COMPONENT client)

if(RATION_TESTS)
  pkg_check_modules(EXAMPLE_LIBS REQUIRED IMPORTED_TARGET libmicrohttpd libcurl)
  foreach(example gateway caller)
    add_executable(example_${example} examples/${example}.c)
    target_link_libraries(example_${example} PRIVATE ration::ration PkgConfig::EXAMPLE_LIBS)
    target_compile_options(example_${example} PRIVATE ${RATION_WARNINGS})
  endforeach()
endif()

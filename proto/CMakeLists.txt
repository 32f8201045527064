# The server's C code for the protos.
#
# protobuf-c keeps no length for a string, so a NUL would silently cut a name short. The server
# therefore compiles copies in which every string is bytes, which is the same on the wire.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(served ration/v1/ration.proto envoy/ratelimit.proto envoy/auth.proto grpc/health.proto
           grpc/reflection.proto)

foreach(proto IN LISTS served ITEMS ration/v1/admin.proto archive.proto fleet.proto otlp.proto)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${proto})
  file(READ ${proto} text)
  string(REGEX REPLACE "map<string, ([A-Za-z0-9]+)> ([a-z_]+) ="
         "message \\2_entry { string key = 1; \\1 value = 2; } repeated \\2_entry \\2 =" text "${text}")
  # A settlement's costs get the type of a call's, so that the same functions serve both.
  string(REGEX REPLACE "(message Settlement {[^{]*)message cost_entry {[^}]*} repeated " "\\1repeated Call." text "${text}")
  string(REGEX REPLACE "string ([a-z_]+ = [0-9]+)" "bytes \\1" text "${text}")
  file(CONFIGURE OUTPUT ${generated}/${proto} CONTENT "${text}" @ONLY)
  string(REPLACE ".proto" ".pb-c" stem ${generated}/${proto})
  list(APPEND copies ${generated}/${proto})
  list(APPEND outputs ${stem}.c ${stem}.h)
endforeach()

add_custom_command(OUTPUT ${outputs} DEPENDS ${copies}
  COMMAND ${PROTOC_C} -I ${generated} --c_out=${generated} ${copies})

# Reflection describes the protos as they are written.
add_custom_command(OUTPUT ${generated}/served.pb DEPENDS ${served}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  COMMAND ${PROTOC_C} -I . --descriptor_set_out=${generated}/served.pb ${served})

add_library(ration_proto STATIC ${outputs} ${generated}/served.pb)
target_include_directories(ration_proto SYSTEM PUBLIC ${generated})
target_link_libraries(ration_proto PUBLIC PkgConfig::PROTOBUF_C)
set(RATION_SERVED_DESCRIPTORS ${generated}/served.pb PARENT_SCOPE)

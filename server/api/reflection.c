/* grpc.reflection.v1.ServerReflection. No served proto imports another, or has extensions. */
#include "api/handlers.h"

#include "api/methods.h"
#include "base/embed.h"
#include "base/memory.h"

#include <grpc/reflection.pb-c.h>

#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name

typedef Grpc__Reflection__V1__ServerReflectionRequest Request;
typedef Grpc__Reflection__V1__ServerReflectionResponse Response;
typedef Grpc__Reflection__V1__Files Files;
typedef Grpc__Reflection__V1__Named Named;

EMBED_FILE(served_descriptors, EMBEDDED_FILE)

static bool is_among(struct text name, Named *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_equal(from_wire(items[i]->name), name))
            return true;
    return false;
}

static bool defines(const Grpc__Reflection__V1__FileOutline *file, struct text symbol)
{
    struct text package = from_wire(file->package);
    if (symbol.size <= package.size ||
        !text_equal((struct text){symbol.data, package.size}, package) ||
        symbol.data[package.size] != '.')
        return false;
    symbol = text_skip(symbol, package.size + 1);
    struct text name = text_take_until(&symbol, '.');
    return is_among(name, file->message_type, file->n_message_type) ||
           is_among(name, file->enum_type, file->n_enum_type) ||
           is_among(name, file->service, file->n_service);
}

static Files *find_file(struct arena *arena, struct text wanted, bool is_file_name)
{
    const char *problem;
    Files *files = must(message_decode(arena, &grpc__reflection__v1__files__descriptor,
                                       served_descriptors(), &problem));
    for (size_t i = 0; i < files->n_file_descriptor_proto; i++) {
        const Grpc__Reflection__V1__FileOutline *file =
            must(message_decode(arena, &grpc__reflection__v1__file_outline__descriptor,
                                from_wire(files->file_descriptor_proto[i]), &problem));
        if (is_file_name ? text_equal(from_wire(file->name), wanted) : defines(file, wanted)) {
            files->file_descriptor_proto += i;
            files->n_file_descriptor_proto = 1;
            return files;
        }
    }
    return NULL;
}

static Grpc__Reflection__V1__Services *list_services(struct arena *arena)
{
    Grpc__Reflection__V1__Services *list =
        message_new(arena, &grpc__reflection__v1__services__descriptor);
    struct text *names;
    size_t count = served_services(arena, &names);
    for (size_t i = 0; i < count; i++)
        MESSAGE_ADD(arena, list, service, grpc__reflection__v1__named__descriptor)->name =
            to_wire(names[i]);
    return list;
}

void reflection_answer(struct rpc *rpc)
{
    struct arena *arena = &rpc->arena;
    Request *request = rpc->request;
    Response reply = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    reply.valid_host = request->host;
    reply.original_request = request;
    Named type = GRPC__REFLECTION__V1__NAMED__INIT;
    type.name = request->all_extension_numbers_of_type;
    Grpc__Reflection__V1__Error not_found = GRPC__REFLECTION__V1__ERROR__INIT;
    not_found.error_code = RPC_NOT_FOUND;
    not_found.error_message = to_wire(TEXT("not found"));

    if (request->message_request_case == ASKS(LIST_SERVICES))
        reply.list_services_response = list_services(arena);
    else if (request->message_request_case == ASKS(FILE_BY_FILENAME))
        reply.file_descriptor_response =
            find_file(arena, from_wire(request->file_by_filename), true);
    else if (request->message_request_case == ASKS(FILE_CONTAINING_SYMBOL))
        reply.file_descriptor_response =
            find_file(arena, from_wire(request->file_containing_symbol), false);
    else if (request->message_request_case == ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE) &&
             find_file(arena, from_wire(type.name), false))
        reply.all_extension_numbers_response = &type;
    if (!reply.list_services_response && !reply.file_descriptor_response &&
        !reply.all_extension_numbers_response)
        reply.error_response = &not_found;
    rpc_reply(rpc, &reply);
}

/* A libFuzzer target for what libration reads from its stream. It is a program of its own, since
 * the server's generated code has the same names. */
#include "stream.h"

#include <stdlib.h>
#include <string.h>

static void end_request(void *sent, struct request *request)
{
    TAILQ_REMOVE((struct request_list *)sent, request, link);
    if (request->grpc_status) {
        request->error = RATION_FAILED;
        ration_request_decide_alone(request, false);
    }
    for (size_t i = 0; i < request->count; i++) {
        struct ration_decision *decision = &request->decisions[i];
        if (decision->allowed != (decision->outcome == RATION_ALLOWED) ||
            strlen(ration_decision_receipt(decision)) + strlen(decision->reason) > 1 << 20)
            abort();
        ration_release(decision);
    }
    if (request->decisions != &request->only_decision)
        free(request->decisions);
    free(request);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct ration_call calls[3] = {{.holder = "a"}, {.holder = "b"}, {.holder = "c"}};
    struct request_list sent = TAILQ_HEAD_INITIALIZER(sent);
    struct channel channel = {.sent = &sent, .on_end = end_request, .context = &sent};
    struct stream *stream = calloc(1, sizeof *stream);
    *stream = (struct stream){.channel = &channel, .is_grpc = true};
    LIST_INSERT_HEAD(&channel.streams, stream, link);
    struct request *requests[] = {
        ration_request_create(RATION_CONSUME, calls, 1),
        ration_request_create(RATION_CONSUME, calls, 1),
        ration_request_create_settlement(&(struct ration_settlement){.receipt = "r"}),
        ration_request_create(RATION_CONSUME_BATCH, calls, 3),
    };
    for (; channel.request_count < 4; channel.request_count++) {
        struct request *request = requests[channel.request_count];
        request->sequence = channel.request_count;
        request->stream = stream;
        if (!request->decisions)
            request->decisions = calloc(request->count + 1, sizeof *request->decisions);
        TAILQ_INSERT_TAIL(&sent, request, link);
    }
    if (ration_stream_take(stream, data, size / 2))
        ration_stream_take(stream, data + size / 2, size - size / 2);
    ration_stream_end(stream);
    return 0;
}

/* A stream whose handler answers in its own time, against nghttp2's client. */
#include "base/bounds.h"
#include "base/memory.h"
#include "net/grpc_session.h"
#include "replay/simulation.h"
#include "support.h"

#include <nghttp2/nghttp2.h>
#include <sodium.h>
#include <stdlib.h>

#define MESSAGE_BYTES 100
#define FRAME_BYTES (5 + MESSAGE_BYTES)

static struct simulation simulation;
static struct service service;
static struct engine engine;
static struct grpc_pool *pool;
static struct grpc_session *server;
static nghttp2_session *client;

static struct run {
    struct rpc *held[MAX_RUNNING_MESSAGES];
    size_t held_count;
    size_t started_count;
    size_t message_count; /* that the client sends */
    size_t sent_bytes;
    size_t received_bytes;
    char status;
} run;

static void hold(struct rpc *rpc)
{
    assert_true(run.held_count < COUNT_OF(run.held));
    run.held[run.held_count++] = rpc;
    run.started_count++;
}

static const struct method methods[] = {
    {TEXT_INIT("/test/Echo"), &DESCRIPTOR_OF(call), hold, .kind = METHOD_STREAMS_BOTH},
    {.handle = NULL},
};

/* Each message is a Call with a long holder. */
static ssize_t give_messages(nghttp2_session *h2, int32_t id, uint8_t *out, size_t room,
                             uint32_t *flags, nghttp2_data_source *source, void *context)
{
    (void)h2, (void)id, (void)source, (void)context;
    static const uint8_t start[] = {0, 0, 0, 0, MESSAGE_BYTES, 0x12, MESSAGE_BYTES - 2};
    size_t size = MIN(room, run.message_count * FRAME_BYTES - run.sent_bytes);
    for (size_t i = 0; i < size; i++, run.sent_bytes++)
        out[i] =
            run.sent_bytes % FRAME_BYTES < sizeof start ? start[run.sent_bytes % FRAME_BYTES] : 'a';
    *flags |= run.sent_bytes == run.message_count * FRAME_BYTES ? NGHTTP2_DATA_FLAG_EOF : 0;
    return (ssize_t)size;
}

static int on_data(nghttp2_session *h2, uint8_t flags, int32_t id, const uint8_t *data, size_t size,
                   void *context)
{
    (void)h2, (void)flags, (void)id, (void)data, (void)context;
    run.received_bytes += size;
    return 0;
}

static int on_header(nghttp2_session *h2, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *context)
{
    (void)h2, (void)frame, (void)value_size, (void)flags, (void)context;
    if (text_is((struct text){(const char *)name, name_size}, "grpc-status"))
        run.status = (char)value[0];
    return 0;
}

/* Until neither side has more to say. */
static void converse(bool does_client_read)
{
    for (bool has_moved = true; has_moved;) {
        const uint8_t *bytes;
        ssize_t size = nghttp2_session_mem_send(client, &bytes);
        if (size > 0)
            assert_true(grpc_session_receive(
                            server, &(struct grpc_input){
                                        {(const char *)bytes, (size_t)size}, 1, false}) >= 0);
        has_moved = grpc_pool_resume(pool) || size > 0;
        engine_flush(&engine);
        struct buffer out = {0};
        assert_true(!does_client_read || grpc_session_send(server, &out, SIZE_MAX));
        assert_int_equal(nghttp2_session_mem_recv(client, (const uint8_t *)out.data, out.size),
                         out.size);
        has_moved |= out.size > 0;
        buffer_free(&out);
    }
}

static void answer_held(void)
{
    while (run.held_count) {
        struct rpc *rpc = run.held[--run.held_count];
        rpc_reply(rpc, rpc->request);
    }
}

static void open_stream(size_t message_count)
{
    static const char *const words[][2] = {{":method", "POST"},
                                           {":scheme", "http"},
                                           {":path", "/test/Echo"},
                                           {":authority", "a"},
                                           {"content-type", "application/grpc"}};
    nghttp2_nv headers[COUNT_OF(words)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        headers[i] = (nghttp2_nv){(uint8_t *)words[i][0], (uint8_t *)words[i][1],
                                  strlen(words[i][0]), strlen(words[i][1]), 0};
    run = (struct run){.message_count = message_count};
    server = grpc_session_create(pool, NULL);
    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_client_new(&client, callbacks, NULL);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_submit_settings(client, 0, NULL, 0);
    nghttp2_submit_request(client, NULL, headers, COUNT_OF(headers),
                           &(nghttp2_data_provider){.read_callback = give_messages}, NULL);
    converse(true);
}

static int close_stream(void **state)
{
    (void)state;
    grpc_session_free(server);
    answer_held();
    nghttp2_session_del(client);
    return 0;
}

TEST(messages_arrive_while_others_run_and_a_fast_client_is_held_back)
{
    open_stream(50000);
    assert_int_equal(run.held_count, MAX_RUNNING_MESSAGES);
    assert_in_range(run.sent_bytes, MIB / 2, MIB + 2UL * MAX_RUNNING_MESSAGES * FRAME_BYTES);
    while (run.held_count) {
        assert_int_equal(run.status, 0);
        answer_held();
        converse(true);
    }
    assert_int_equal(run.received_bytes, run.message_count * FRAME_BYTES);
    assert_int_equal(run.status, '0');
}

TEST(a_client_that_does_not_read_starts_no_more_messages)
{
    open_stream(8000);
    while (run.held_count) {
        answer_held();
        converse(false);
    }
    assert_in_range(run.started_count, 2000, 4000);
    converse(true);
    assert_true(run.held_count > 0);
}

TEST(a_failed_message_ends_the_stream_and_cancels_the_others)
{
    open_stream(3);
    rpc_fail(run.held[--run.held_count], RPC_INVALID_ARGUMENT, "no");
    converse(true);
    assert_int_equal(run.status, '3');
    assert_true(run.held[0]->patience.is_cancelled && run.held[1]->patience.is_cancelled);
}

static void note_release(void *is_released)
{
    *(bool *)is_released = true;
}

TEST(what_is_replaced_lasts_until_the_messages_that_began_before_are_answered)
{
    struct snapshots *snapshots = &simulation.directory.snapshots;
    bool is_released = false;
    open_stream(2);
    snapshots_retire(snapshots, &is_released, note_release);
    for (size_t left = 2; left > 0; left--) {
        snapshots_collect(snapshots);
        assert_false(is_released);
        rpc_reply(run.held[--run.held_count], NULL);
    }
    snapshots_collect(snapshots);
    assert_true(is_released);
}

int main(void)
{
    static struct tokens no_tokens;
    char folder[] = "/tmp/ration-streams-XXXXXX";
    if (sodium_init() < 0 || !mkdtemp(folder))
        return 1;
    simulation_init(&simulation, NULL);
    service =
        (struct service){.directory = &simulation.directory,
                         .tokens = &no_tokens,
                         .activity = must(activity_start(folder, &simulation.clock, MIB, MIB))};
    engine_init(&engine, &service, NULL);
    pool = grpc_pool_create(&engine, methods);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(messages_arrive_while_others_run_and_a_fast_client_is_held_back,
                                  close_stream),
        cmocka_unit_test_teardown(a_client_that_does_not_read_starts_no_more_messages,
                                  close_stream),
        cmocka_unit_test_teardown(a_failed_message_ends_the_stream_and_cancels_the_others,
                                  close_stream),
        cmocka_unit_test_teardown(
            what_is_replaced_lasts_until_the_messages_that_began_before_are_answered, close_stream),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    activity_stop(service.activity);
    struct arena arena = {0};
    remove(arena_printf(&arena, "%s/" DATABASE_FILE, folder));
    remove(arena_printf(&arena, "%s/" LOCK_FILE, folder));
    remove(folder);
    arena_free(&arena);
    return failures;
}

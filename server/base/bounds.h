/* Every limit on size, count and nesting. docs/limits.md lists them; a test keeps both in step. */
#pragma once

#define KIB 1024UL
#define MIB (1024UL * KIB)

/* Calls */
#define MAX_MESSAGE_BYTES (4 * MIB)
#define MAX_HEALTH_MESSAGE_BYTES (1 * KIB)
#define MAX_DECODED_BYTES (16 * MIB)
#define MAX_JSON_VALUES 200000
#define MAX_JSON_DEPTH 32
#define MAX_BATCH_CALLS 1000
#define MAX_NAME_BYTES 512
#define MAX_API_KEY_BYTES (16 * KIB)
#define MAX_PATH_BYTES (16 * KIB)
#define MAX_ATTRIBUTES 64
#define MAX_ATTRIBUTE_BYTES (4 * KIB)
#define MAX_COST_UNITS 32
#define MAX_REQUEST_ID_BYTES 128
#define MAX_DESCRIPTORS 64

/* Policies */
#define MAX_POLICY_BYTES (64 * MIB)
#define MAX_YAML_DEPTH 32
#define MAX_YAML_NODES 8000000
#define MAX_POLICY_ERRORS 1000
#define MAX_LIMITS 10000
#define MAX_LIMIT_NAME_BYTES 128
#define MAX_ROUTES 100000
#define MAX_ROUTE_SEGMENTS 64
#define MAX_TEMPLATE_BYTES (16 * KIB)
#define MAX_AMOUNT 999999999999999ULL
#define MAX_PERIOD_DAYS 3660

/* The admin API */
#define MAX_ADMIN_MESSAGE_BYTES (65 * MIB)
#define MAX_PAGE_SIZE 5000
#define MAX_LISTED_CHANGES 200
#define MAX_ACTIVITY_DAYS 7
#define MAX_ACTIVITY_CALLERS 100000
#define MAX_ACTIVITY_ROWS 20000
#define MAX_KEPT_REFUSALS 20000

/* Connections */
#define MAX_THREADS 256
#define MAX_CONNECTIONS 32768
#define MAX_HEADER_BYTES (32 * KIB)
#define MAX_STREAMS 4096
#define MAX_BUFFERED_BYTES (128 * MIB)
#define MAX_IDLE_SECONDS 300
#define MAX_DISCARDED_BYTES (128 * MIB)

/* Files that are read line by line */
#define MAX_LINE_BYTES (1 * MIB)
#define MAX_REPORTED_LINES 100
#define MAX_TOKEN_FILE_BYTES (64 * KIB)

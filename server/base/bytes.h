/* Integers as stored: little-endian of a given width, or as varints. */
#pragma once

#include "base/text.h"

#include <endian.h>

__extension__ typedef unsigned __int128 uint128_t;

#define MAX_VARINT_BYTES 19

static inline uint64_t load_integer(const void *bytes, size_t width)
{
    uint64_t value = 0;
    if (width != 5 && width != 6) {
        memcpy(&value, bytes, width);
        return le64toh(value);
    }
    /* Copied in two parts and read in one, these would wait for the store buffer to drain. */
    uint32_t low;
    uint16_t high = 0;
    memcpy(&low, bytes, sizeof low);
    memcpy(&high, (const char *)bytes + sizeof low, width - sizeof low);
    return le32toh(low) | (uint64_t)le16toh(high) << 32;
}

/* Both return the end of what they wrote. */
static inline char *put_integer(char *out, uint64_t value, size_t width)
{
    value = htole64(value);
    return (char *)memcpy(out, &value, width) + width;
}

static inline char *put_varint(char *out, uint128_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (char)(value | 0x80);
    *out++ = (char)value;
    return out;
}

static inline double load_double(const void *bytes)
{
    uint64_t bits = load_integer(bytes, sizeof bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline char *put_double(char *out, double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return put_integer(out, bits, sizeof bits);
}

/* Consumes one. False if it is cut short. */
static inline bool take_integer(struct text *rest, size_t width, uint64_t *value)
{
    if (rest->size < width)
        return false;
    *value = load_integer(rest->data, width);
    *rest = text_skip(*rest, width);
    return true;
}

/* Consumes a varint. False if it is cut short or too long. */
static inline bool take_varint(struct text *rest, uint128_t *value)
{
    *value = 0;
    for (size_t i = 0; i < rest->size && i < MAX_VARINT_BYTES; i++) {
        *value |= (uint128_t)(rest->data[i] & 0x7F) << (7 * i);
        if (!(rest->data[i] & 0x80)) {
            *rest = text_skip(*rest, i + 1);
            return true;
        }
    }
    return false;
}

static inline bool take_varint64(struct text *rest, uint64_t *value)
{
    uint64_t narrow = 0;
    for (size_t i = 0; i < rest->size && i < 9; i++) {
        narrow |= (uint64_t)(rest->data[i] & 0x7F) << (7 * i);
        if (!(rest->data[i] & 0x80)) {
            *rest = text_skip(*rest, i + 1);
            *value = narrow;
            return true;
        }
    }
    uint128_t wide;
    bool taken = take_varint(rest, &wide);
    *value = (uint64_t)wide;
    return taken && wide <= UINT64_MAX;
}

static inline char *put_signed(char *out, int64_t value)
{
    return put_varint(out, (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0));
}

static inline bool take_signed(struct text *rest, int64_t *value)
{
    uint64_t zigzag;
    bool taken = take_varint64(rest, &zigzag);
    *value = (int64_t)(zigzag >> 1 ^ -(zigzag & 1));
    return taken;
}

/* With its size before it. */
static inline char *put_sized(char *out, struct text text)
{
    return text_put(put_varint(out, text.size), text);
}

static inline bool take_sized(struct text *rest, struct text *text)
{
    uint64_t size;
    if (!take_varint64(rest, &size) || size > rest->size)
        return false;
    *text = (struct text){rest->data, size};
    *rest = text_skip(*rest, size);
    return true;
}

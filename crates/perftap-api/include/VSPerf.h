/* The Visual Studio profiler's functions, for perftap. MIT OR Apache-2.0.
 *
 * Keep perftap.h beside this file; there is nothing to link. Compare results with the names of the
 * codes, since their numbers may differ from those on Windows.
 */
#ifndef PERFTAP_VSPERF_H
#define PERFTAP_VSPERF_H

#include <string.h>

#include "perftap.h"

typedef enum {
    PROFILE_GLOBALLEVEL = 1,
    PROFILE_PROCESSLEVEL = 2,
    PROFILE_THREADLEVEL = 3
} PROFILE_CONTROL_LEVEL;

/* The calling process or thread. Other ids are those of getpid() and gettid(). */
#define PROFILE_CURRENTID ((unsigned int)-1)

typedef enum {
    PROFILE_OK = 0,
    PROFILE_ERROR_NOT_YET_IMPLEMENTED,
    PROFILE_ERROR_MODE_NEVER, /* No profiler is attached. Name functions return this too. */
    PROFILE_ERROR_LEVEL_NOEXIST,
    PROFILE_ERROR_ID_NOEXIST,

    MARK_OK = 0,
    MARK_ERROR_MODE_NEVER = PROFILE_ERROR_MODE_NEVER,
    MARK_ERROR_MODE_OFF = 5,
    MARK_ERROR_MARKER_RESERVED,
    MARK_TEXTTOOLONG, /* The text was cut, and the mark kept. */
    MARK_ERROR_NO_SUPPORT,
    MARK_ERROR_OUTOFMEMORY,

    NAME_OK = 0,
    NAME_ERROR_LEVEL_NOEXIST = PROFILE_ERROR_LEVEL_NOEXIST,
    NAME_ERROR_ID_NOEXIST = PROFILE_ERROR_ID_NOEXIST,
    NAME_ERROR_TEXTTRUNCATED = 10, /* The name was cut, and kept. */
    NAME_ERROR_REDEFINITION,
    NAME_ERROR_INVALID_NAME,
    NAME_ERROR_OUTOFMEMORY,
    NAME_ERROR_NO_SUPPORT
} PROFILE_COMMAND_STATUS;

static inline PROFILE_COMMAND_STATUS perftap_status_(uint64_t result, PROFILE_COMMAND_STATUS done) {
    switch (result & 0xff) {
    case PERFTAP_DONE_: return done;
    case PERFTAP_OFF_: return MARK_ERROR_MODE_OFF;
    case PERFTAP_NO_TASK_: return PROFILE_ERROR_ID_NOEXIST;
    case PERFTAP_NAMED_: return NAME_ERROR_REDEFINITION;
    default: return PROFILE_ERROR_MODE_NEVER;
    }
}

static inline PROFILE_COMMAND_STATUS perftap_control_(uint32_t kind, uint32_t level, unsigned int id) {
    if (level < PROFILE_GLOBALLEVEL || level > PROFILE_THREADLEVEL) return PROFILE_ERROR_LEVEL_NOEXIST;
    if (!perftap_is_live_()) return PROFILE_ERROR_MODE_NEVER;
    return perftap_status_(perftap_send_(kind, level, id, 0, 0, NULL, 0), PROFILE_OK);
}

/* Converts as much of the text as fits, with its NUL, into `size` bytes. */
static inline const char *perftap_utf8_(const wchar_t *text, char *out, size_t size) {
    size_t used = 0;
    if (!text) return NULL;
    for (; *text && used + 5 <= size; text++) {
        uint32_t code = (uint32_t)*text > 0x10ffff ? 0xfffd : (uint32_t)*text;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        out[used++] = (char)(more ? (0xff80u >> more | code >> 6 * more) & 0xff : code);
        while (more--) out[used++] = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    out[used] = 0;
    return out;
}

/* Set the level's start/stop value to 1 and to 0. They do not nest. */
static inline PROFILE_COMMAND_STATUS StartProfile(PROFILE_CONTROL_LEVEL level, unsigned int id) {
    return perftap_control_(PERFTAP_START_, level, id);
}

static inline PROFILE_COMMAND_STATUS StopProfile(PROFILE_CONTROL_LEVEL level, unsigned int id) {
    return perftap_control_(PERFTAP_STOP_, level, id);
}

/* Add 1 to the level's suspend count, and take 1 off. It is suspended while that is above 0. */
static inline PROFILE_COMMAND_STATUS SuspendProfile(PROFILE_CONTROL_LEVEL level, unsigned int id) {
    return perftap_control_(PERFTAP_SUSPEND_, level, id);
}

static inline PROFILE_COMMAND_STATUS ResumeProfile(PROFILE_CONTROL_LEVEL level, unsigned int id) {
    return perftap_control_(PERFTAP_RESUME_, level, id);
}

/* The timestamp is CLOCK_MONOTONIC in nanoseconds; 0 means now. The marker must be above 0. */
static inline PROFILE_COMMAND_STATUS CommentMarkAtProfileA(int64_t timestamp, long marker, const char *text) {
    uint64_t at = timestamp > 0 ? (uint64_t)timestamp : 0;
    if (marker <= 0) return MARK_ERROR_MARKER_RESERVED;
    if (!perftap_is_live_()) return MARK_ERROR_MODE_NEVER;
    return perftap_status_(perftap_send_(PERFTAP_MARK_, 0, 0, (uint64_t)marker, at, text, (size_t)-1),
                           text && strlen(text) > PERFTAP_TEXT_MAX_ ? MARK_TEXTTOOLONG : MARK_OK);
}

static inline PROFILE_COMMAND_STATUS CommentMarkAtProfileW(int64_t timestamp, long marker, const wchar_t *text) {
    char utf8[PERFTAP_TEXT_MAX_ + 8];
    return CommentMarkAtProfileA(timestamp, marker,
                                 perftap_is_live_() ? perftap_utf8_(text, utf8, sizeof utf8) : NULL);
}

static inline PROFILE_COMMAND_STATUS CommentMarkProfileA(long marker, const char *text) {
    return CommentMarkAtProfileA(0, marker, text);
}

static inline PROFILE_COMMAND_STATUS CommentMarkProfileW(long marker, const wchar_t *text) {
    return CommentMarkAtProfileW(0, marker, text);
}

static inline PROFILE_COMMAND_STATUS MarkProfile(long marker) {
    return CommentMarkAtProfileA(0, marker, NULL);
}

/* Names a process or a thread, with at most 31 characters. The name cannot be changed later. */
static inline PROFILE_COMMAND_STATUS NameProfileA(const char *name, PROFILE_CONTROL_LEVEL level, unsigned int id) {
    size_t size = 0, characters = 0;
    if (level == PROFILE_GLOBALLEVEL) return NAME_ERROR_NO_SUPPORT;
    if (level != PROFILE_PROCESSLEVEL && level != PROFILE_THREADLEVEL) return NAME_ERROR_LEVEL_NOEXIST;
    if (!perftap_is_live_()) return PROFILE_ERROR_MODE_NEVER;
    if (!name || !*name || (*name >= '0' && *name <= '9') || strpbrk(name, " `|,;.~!@#$%^&*()=[]{}\\?/<>"))
        return NAME_ERROR_INVALID_NAME;
    while (name[size] && ((name[size] & 0xc0) == 0x80 || characters++ < 31)) size++;
    return perftap_status_(perftap_send_(PERFTAP_NAME_ONCE_, level, id, 0, 0, name, size),
                           name[size] ? NAME_ERROR_TEXTTRUNCATED : NAME_OK);
}

static inline PROFILE_COMMAND_STATUS NameProfileW(const wchar_t *name, PROFILE_CONTROL_LEVEL level, unsigned int id) {
    char utf8[PERFTAP_TEXT_MAX_];
    return NameProfileA(perftap_is_live_() ? perftap_utf8_(name, utf8, sizeof utf8) : NULL, level, id);
}

#if defined(UNICODE) || defined(_UNICODE)
#define CommentMarkAtProfile CommentMarkAtProfileW
#define CommentMarkProfile CommentMarkProfileW
#define NameProfile NameProfileW
#else
#define CommentMarkAtProfile CommentMarkAtProfileA
#define CommentMarkProfile CommentMarkProfileA
#define NameProfile NameProfileA
#endif

#endif

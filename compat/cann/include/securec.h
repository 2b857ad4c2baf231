/* Bounded copies, as Ascend programs call them. `destMax` is the room at `dest`, in bytes, and lies
 * between 1 and 2^31 - 1. A call never writes beyond it. */
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef int errno_t;

#define EOK 0
/* With these, the call has cleared `dest`. With EINVAL and ERANGE it has left `dest` alone. */
#define EINVAL_AND_RESET 150
#define ERANGE_AND_RESET 162
#define EOVERLAP_AND_RESET 182

#define SECUREC_MEM_MAX_LEN 0x7fffffffUL
#define SECUREC_STRING_MAX_LEN 0x7fffffffUL

static inline errno_t tutti_check_dest(const void* dest, size_t destMax) {
  if (destMax == 0 || destMax > SECUREC_MEM_MAX_LEN) return ERANGE;
  return dest ? EOK : EINVAL;
}

static inline errno_t tutti_clear_dest(void* dest, size_t bytes, errno_t error) {
  memset(dest, 0, bytes);
  return error;
}

static inline int tutti_overlap(const void* dest, const void* src, size_t count) {
  return dest != src &&
         ((uintptr_t)dest - (uintptr_t)src < count || (uintptr_t)src - (uintptr_t)dest < count);
}

/* The length of `text`, or `most` if that is less. */
static inline size_t tutti_length_within(const char* text, size_t most) {
  size_t length = 0;
  while (length < most && text[length] != '\0') ++length;
  return length;
}

/* Memory */

static inline errno_t memmove_s(void* dest, size_t destMax, const void* src, size_t count) {
  const errno_t error = tutti_check_dest(dest, destMax);
  if (error != EOK) return error;
  if (!src) return tutti_clear_dest(dest, destMax, EINVAL_AND_RESET);
  if (count > destMax) return tutti_clear_dest(dest, destMax, ERANGE_AND_RESET);
  memmove(dest, src, count);
  return EOK;
}

static inline errno_t memcpy_s(void* dest, size_t destMax, const void* src, size_t count) {
  if (tutti_check_dest(dest, destMax) == EOK && src && count <= destMax &&
      tutti_overlap(dest, src, count)) {
    return tutti_clear_dest(dest, destMax, EOVERLAP_AND_RESET);
  }
  return memmove_s(dest, destMax, src, count);
}

/* If `count` is too large, it fills all of `dest` and fails. */
static inline errno_t memset_s(void* dest, size_t destMax, int c, size_t count) {
  const errno_t error = tutti_check_dest(dest, destMax);
  if (error != EOK) return error;
  memset(dest, c, count < destMax ? count : destMax);
  /* Programs wipe secrets with this, so the compiler must not drop the fill. */
  __asm__ __volatile__("" : : "r"(dest) : "memory");
  return count <= destMax ? EOK : ERANGE_AND_RESET;
}

/* Strings. A result that does not fit with its terminator leaves an empty string. */

static inline errno_t strncpy_s(char* dest, size_t destMax, const char* src, size_t count) {
  size_t length = 0;
  const errno_t error = tutti_check_dest(dest, destMax);
  if (error != EOK) return error;
  if (!src) return tutti_clear_dest(dest, 1, EINVAL_AND_RESET);
  length = tutti_length_within(src, count < destMax ? count : destMax);
  if (length == destMax) return tutti_clear_dest(dest, 1, ERANGE_AND_RESET);
  if (tutti_overlap(dest, src, length)) return tutti_clear_dest(dest, 1, EOVERLAP_AND_RESET);
  memmove(dest, src, length);
  dest[length] = '\0';
  return EOK;
}

static inline errno_t strcpy_s(char* dest, size_t destMax, const char* src) {
  return strncpy_s(dest, destMax, src, destMax);
}

static inline errno_t strncat_s(char* dest, size_t destMax, const char* src, size_t count) {
  size_t used = 0;
  errno_t error = tutti_check_dest(dest, destMax);
  if (error != EOK) return error;
  used = tutti_length_within(dest, destMax);
  if (used == destMax) return tutti_clear_dest(dest, 1, EINVAL_AND_RESET);
  error = strncpy_s(dest + used, destMax - used, src, count);
  return error == EOK ? EOK : tutti_clear_dest(dest, 1, error);
}

static inline errno_t strcat_s(char* dest, size_t destMax, const char* src) {
  return strncat_s(dest, destMax, src, destMax);
}

/* Formatting. Each returns the length, or -1. Text that is longer than `count` is cut there, and
 * gives -1 too. */

__attribute__((format(printf, 4, 0))) static inline int vsnprintf_s(char* dest, size_t destMax,
                                                                    size_t count,
                                                                    const char* format,
                                                                    va_list args) {
  const size_t room = count < destMax ? count + 1 : destMax;
  int length = -1;
  if (tutti_check_dest(dest, destMax) != EOK) return -1;
  if (format) length = vsnprintf(dest, room, format, args);
  if (length >= 0 && (size_t)length < room) return length;
  if (length < 0 || count >= destMax) dest[0] = '\0';
  return -1;
}

__attribute__((format(printf, 3, 0))) static inline int vsprintf_s(char* dest, size_t destMax,
                                                                   const char* format,
                                                                   va_list args) {
  return vsnprintf_s(dest, destMax, destMax, format, args);
}

__attribute__((format(printf, 4, 5))) static inline int snprintf_s(char* dest, size_t destMax,
                                                                   size_t count, const char* format,
                                                                   ...) {
  int length = 0;
  va_list args;
  va_start(args, format);
  length = vsnprintf_s(dest, destMax, count, format, args);
  va_end(args);
  return length;
}

__attribute__((format(printf, 3, 4))) static inline int sprintf_s(char* dest, size_t destMax,
                                                                  const char* format, ...) {
  int length = 0;
  va_list args;
  va_start(args, format);
  length = vsprintf_s(dest, destMax, format, args);
  va_end(args);
  return length;
}

// Writing JSON into a buffer.
#ifndef BROLLY_BASE_JSON_H_
#define BROLLY_BASE_JSON_H_

#include <stddef.h>

// Counts all that is written, and stores what fits.
typedef struct brolly_json_t {
  char* buffer;
  size_t capacity;
  size_t length;
} brolly_json_t;

__attribute__((format(printf, 2, 3))) void brolly_json_print(brolly_json_t* writer,
                                                             const char* format, ...);

// Writes `before` as it is, then `value` as a string. Users' paths and names need not be UTF-8.
void brolly_json_string(brolly_json_t* writer, const char* before, const char* value);

#endif  // BROLLY_BASE_JSON_H_

// Making and passing on statuses inside the library.
#ifndef BROLLY_BASE_STATUS_H_
#define BROLLY_BASE_STATUS_H_

#include <stddef.h>

#include "brolly/status.h"

// Never returns NULL: when there is no memory for the message, the status holds the code alone.
__attribute__((format(printf, 2, 3), warn_unused_result, returns_nonnull)) brolly_status_t
brolly_error(brolly_code_t code, const char* format, ...);

// Consumes `status` and returns it with "<context>: " in front. NULL stays NULL.
__attribute__((format(printf, 2, 3), warn_unused_result)) brolly_status_t
brolly_status_prefix(brolly_status_t status, const char* format, ...);

// Another reference to `status`, to be freed separately. Allocates nothing; NULL stays NULL.
__attribute__((warn_unused_result)) brolly_status_t brolly_status_share(brolly_status_t status);

// A status with a stock message. Allocates nothing.
__attribute__((warn_unused_result, returns_nonnull)) brolly_status_t
brolly_status_from_code(brolly_code_t code);

// Consumes both and returns the first that is a failure.
__attribute__((warn_unused_result)) brolly_status_t brolly_status_join(brolly_status_t first,
                                                                       brolly_status_t second);

#define BROLLY_TRY(expression)                    \
  do {                                            \
    brolly_status_t tried_status_ = (expression); \
    if (tried_status_) return tried_status_;      \
  } while (0)

#endif  // BROLLY_BASE_STATUS_H_

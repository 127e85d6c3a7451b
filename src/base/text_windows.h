// Between our UTF-8 and Windows' UTF-16, and from its error codes to statuses.
#ifndef BROLLY_BASE_TEXT_WINDOWS_H_
#define BROLLY_BASE_TEXT_WINDOWS_H_

#include <wchar.h>

#include "src/base/status.h"

// The caller frees both results with free.
brolly_status_t brolly_widen(const char* text, wchar_t** out_wide);
brolly_status_t brolly_narrow(const wchar_t* wide, char** out_text);

// The thread's GetLastError.
__attribute__((returns_nonnull)) brolly_status_t brolly_last_error(void);

#endif  // BROLLY_BASE_TEXT_WINDOWS_H_

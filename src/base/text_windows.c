#include "src/base/text_windows.h"

#include <stdlib.h>
#include <windows.h>

#define MESSAGE_LENGTH 256

brolly_status_t brolly_widen(const char* text, wchar_t** out_wide) {
  *out_wide = NULL;
  int length = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
  if (!length) return brolly_error(BROLLY_INVALID_ARGUMENT, "the name is not UTF-8");
  *out_wide = malloc(length * sizeof(wchar_t));
  if (!*out_wide) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  MultiByteToWideChar(CP_UTF8, 0, text, -1, *out_wide, length);
  return NULL;
}

brolly_status_t brolly_narrow(const wchar_t* wide, char** out_text) {
  int length = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
  *out_text = length ? malloc(length) : NULL;
  if (!*out_text) return brolly_status_from_code(BROLLY_OUT_OF_MEMORY);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, *out_text, length, NULL, NULL);
  return NULL;
}

static brolly_code_t code_of(DWORD error) {
  switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
      return BROLLY_NOT_FOUND;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
      return BROLLY_ACCESS_DENIED;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
      return BROLLY_OUT_OF_MEMORY;
    case ERROR_INVALID_HANDLE:
      return BROLLY_INVALID_ARGUMENT;
    default:
      return BROLLY_IO_ERROR;
  }
}

brolly_status_t brolly_last_error(void) {
  DWORD error = GetLastError();
  wchar_t wide[MESSAGE_LENGTH];
  DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                error, 0, wide, MESSAGE_LENGTH, NULL);
  while (length && wcschr(L". \r\n", wide[length - 1])) length--;
  wide[length] = 0;
  char* text;
  brolly_status_free(brolly_narrow(wide, &text));
  brolly_status_t status = brolly_error(code_of(error), "%s (error %lu)", text ? text : "", error);
  free(text);
  return status;
}

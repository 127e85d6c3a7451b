#include <string.h>

#include "src/base/os.h"

static bool is_separator(char character) {
  return character && strchr(BROLLY_PATH_SEPARATORS, character);
}

size_t brolly_path_folder_length(const char* path) {
  size_t length = strlen(path);
  while (length && !is_separator(path[length - 1])) --length;
  return length;
}

bool brolly_path_is_absolute(const char* path) {
#ifdef _WIN32
  if (is_separator(path[0])) return is_separator(path[1]);
  return path[0] && path[1] == ':' && is_separator(path[2]);
#else
  return is_separator(path[0]);
#endif
}

#include "src/base/json.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

void brolly_json_print(brolly_json_t* writer, const char* format, ...) {
  size_t room = writer->length < writer->capacity ? writer->capacity - writer->length : 0;
  va_list arguments;
  va_start(arguments, format);
  writer->length +=
      vsnprintf(room ? writer->buffer + writer->length : NULL, room, format, arguments);
  va_end(arguments);
}

// The length of the well-formed UTF-8 sequence of several bytes at `text`, or zero.
static int sequence_length(const unsigned char* text) {
  if (text[0] < 0xc2 || text[0] > 0xf4) return 0;
  int length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
  uint32_t point = text[0] & 0x7f >> length;
  for (int i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    point = point << 6 | (text[i] & 0x3f);
  }
  static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
  return point >= lowest[length] && point <= 0x10ffff && point >> 11 != 0x1b ? length : 0;
}

void brolly_json_string(brolly_json_t* writer, const char* before, const char* value) {
  brolly_json_print(writer, "%s\"", before);
  for (const unsigned char* text = (const unsigned char*)value; *text; text++) {
    int length = sequence_length(text);
    if (length) {
      brolly_json_print(writer, "%.*s", length, text);
      text += length - 1;
    } else if (*text < ' ' || *text > '~' || *text == '"' || *text == '\\') {
      brolly_json_print(writer, "\\u%04x", *text < 0x80 ? *text : 0xfffd);
    } else {
      brolly_json_print(writer, "%c", *text);
    }
  }
  brolly_json_print(writer, "\"");
}

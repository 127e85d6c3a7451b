// "a, b, c", for a message that lists the valid choices.
#ifndef BROLLY_EP_NAME_LIST_H_
#define BROLLY_EP_NAME_LIST_H_

#include <stdio.h>
#include <string.h>

// A zeroed list is empty. What does not fit is cut off.
typedef struct brolly_name_list_t {
  char text[1536];
} brolly_name_list_t;

static inline void brolly_name_list_add(brolly_name_list_t* list, const char* name) {
  size_t length = strlen(list->text);
  snprintf(list->text + length, sizeof(list->text) - length, "%s%s", length ? ", " : "", name);
}

#endif  // BROLLY_EP_NAME_LIST_H_

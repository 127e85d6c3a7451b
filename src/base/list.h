// Intrusive doubly linked lists. A zeroed list is empty.
#ifndef BROLLY_BASE_LIST_H_
#define BROLLY_BASE_LIST_H_

#include <stddef.h>

typedef struct brolly_link_t {
  struct brolly_link_t* previous;
  struct brolly_link_t* next;
} brolly_link_t;

typedef struct brolly_list_t {
  brolly_link_t* first;
  brolly_link_t* last;
} brolly_list_t;

static inline void* brolly_link_owner(brolly_link_t* link, size_t offset) {
  return link ? (char*)link - offset : NULL;
}

// The `type` whose `field` is `link`. NULL stays NULL.
#define BROLLY_OWNER(link, type, field) ((type*)brolly_link_owner(link, offsetof(type, field)))

// A `previous` of NULL inserts at the front.
static inline void brolly_list_insert(brolly_list_t* list, brolly_link_t* previous,
                                      brolly_link_t* link) {
  link->previous = previous;
  link->next = previous ? previous->next : list->first;
  *(previous ? &previous->next : &list->first) = link;
  *(link->next ? &link->next->previous : &list->last) = link;
}

static inline void brolly_list_append(brolly_list_t* list, brolly_link_t* link) {
  brolly_list_insert(list, list->last, link);
}

static inline void brolly_list_remove(brolly_list_t* list, brolly_link_t* link) {
  *(link == list->first ? &list->first : &link->previous->next) = link->next;
  *(link->next ? &link->next->previous : &list->last) = link->previous;
}

// NULL if the list is empty.
static inline brolly_link_t* brolly_list_pop(brolly_list_t* list) {
  brolly_link_t* link = list->first;
  if (link) brolly_list_remove(list, link);
  return link;
}

#endif  // BROLLY_BASE_LIST_H_

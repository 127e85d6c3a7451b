#include "src/runtime/object.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_STRUCT_BYTES 4096

static brolly_mutex_t lock;
// Emptied before the lock is let go, so it holds only what the present holder released.
static brolly_list_t released;

void brolly_lock(void) {
  brolly_mutex_lock(&lock);
}

void brolly_unlock(void) {
  brolly_list_t dead = released;
  released = (brolly_list_t){0};
  brolly_mutex_unlock(&lock);
  for (brolly_link_t* link; (link = brolly_list_pop(&dead));) {
    brolly_object_t* object = BROLLY_OWNER(link, brolly_object_t, link);
    object->class->destroy(object);
  }
}

void brolly_sleep_locked(brolly_condition_t* condition, uint64_t deadline) {
  if (released.first) {
    brolly_unlock();
    brolly_lock();
  } else {
    brolly_condition_wait(condition, &lock, deadline);
  }
}

void* brolly_object_create(const brolly_class_t* class, size_t bytes) {
  brolly_object_t* object = calloc(1, bytes);
  if (!object) return NULL;
  atomic_init(&object->references, 1);
  object->class = class;
  return object;
}

void brolly_object_retain(void* object) {
  brolly_object_t* base = object;
  if (base) atomic_fetch_add_explicit(&base->references, 1, memory_order_relaxed);
}

static bool drop_reference(brolly_object_t* object) {
  return object && atomic_fetch_sub_explicit(&object->references, 1, memory_order_acq_rel) == 1;
}

void brolly_object_release(void* object) {
  brolly_object_t* base = object;
  if (brolly_process_forked() || !drop_reference(base)) return;
  if (base->class->destroy) {
    base->class->destroy(base);
    return;
  }
  brolly_lock();
  base->class->destroy_locked(base);
  brolly_unlock();
}

void brolly_object_release_locked(void* object) {
  brolly_object_t* base = object;
  if (!drop_reference(base)) return;
  if (base->class->destroy) {
    brolly_list_append(&released, &base->link);
  } else {
    base->class->destroy_locked(base);
  }
}

void brolly_object_release_into_locked(void* object, brolly_list_t* dead) {
  brolly_list_t own = released;
  released = *dead;
  brolly_object_release_locked(object);
  *dead = released;
  released = own;
}

bool brolly_object_try_retain(void* object) {
  brolly_object_t* base = object;
  size_t count = base->references;
  while (count && !atomic_compare_exchange_weak(&base->references, &count, count + 1)) continue;
  return count != 0;
}

brolly_status_t brolly_refuse_call(const char* function) {
  if (brolly_process_forked()) {
    return brolly_error(
        BROLLY_INVALID_STATE,
        "this process was forked while brolly was in use; spawn workers instead, or fork first");
  }
  return brolly_error(BROLLY_INVALID_ARGUMENT, "%s: a required pointer is NULL", function);
}

brolly_status_t brolly_check_struct(const void* value, size_t known_size, bool is_input) {
  size_t size = *(const size_t*)value;
  if (size < known_size || size > MAX_STRUCT_BYTES) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "a struct's size field is %zu; set it to the struct's sizeof, %zu", size,
                        known_size);
  }
  for (size_t i = known_size; is_input && i < size; i++) {
    if (!((const char*)value)[i]) continue;
    return brolly_error(BROLLY_UNSUPPORTED, "a struct sets fields that need a newer brolly");
  }
  return NULL;
}

brolly_status_t brolly_check_range(const char* what, uint64_t offset, uint64_t bytes,
                                   uint64_t size) {
  if (bytes <= size && offset <= size - bytes) return NULL;
  return brolly_error(BROLLY_OUT_OF_RANGE,
                      "%" PRIu64 " bytes at offset %" PRIu64 " do not fit in %s of %" PRIu64
                      " bytes",
                      bytes, offset, what, size);
}

brolly_status_t brolly_check_bits(const char* what, uint32_t bits, uint32_t known) {
  if (!(bits & ~known)) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "unknown %s bits 0x%x", what, bits & ~known);
}

brolly_status_t brolly_check_disjoint(const void* first, const void* second, uint64_t bytes) {
  uintptr_t a = (uintptr_t)first, b = (uintptr_t)second;
  if ((a < b ? b - a : a - b) >= bytes) return NULL;
  return brolly_error(BROLLY_INVALID_ARGUMENT, "the source and the target overlap");
}

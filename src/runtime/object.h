// Reference counts, the runtime's one lock, and the checks at the start of every public call.
//
// The lock guards all scheduling and pool state. It is never held across a call into a driver or a
// user's callback. A function whose name ends in _locked needs it held.
#ifndef BROLLY_RUNTIME_OBJECT_H_
#define BROLLY_RUNTIME_OBJECT_H_

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "src/base/list.h"
#include "src/base/status.h"
#include "src/base/thread.h"
#include "src/runtime/fork.h"

typedef struct brolly_object_t brolly_object_t;

// One of the two ends an object.
typedef struct brolly_class_t {
  // Runs with no lock held. May block, and may call the user.
  void (*destroy)(brolly_object_t* object);
  // Runs with the lock held, and does neither.
  void (*destroy_locked)(brolly_object_t* object);
} brolly_class_t;

// The first field of everything that is counted.
struct brolly_object_t {
  atomic_size_t references;
  const brolly_class_t* class;
  brolly_link_t link;  // used once the count is zero
};

void brolly_lock(void);
// Also destroys the objects whose last reference went meanwhile.
void brolly_unlock(void);
void brolly_sleep_locked(brolly_condition_t* condition, uint64_t deadline);

// Zeroed memory that starts with an object of one reference. NULL for lack of memory.
void* brolly_object_create(const brolly_class_t* class, size_t bytes);
// These accept NULL.
void brolly_object_retain(void* object);
void brolly_object_release(void* object);
// Leaves a destructor that may block to the coming brolly_unlock.
void brolly_object_release_locked(void* object);
// Leaves such a destructor to whoever takes it from `dead`.
void brolly_object_release_into_locked(void* object, brolly_list_t* dead);
// Fails if the object is already dying.
bool brolly_object_try_retain(void* object);

// Refuses a forked child, and a call whose required pointers are not all there.
__attribute__((returns_nonnull)) brolly_status_t brolly_refuse_call(const char* function);
#define BROLLY_BEGIN_CALL(pointers_present) \
  if (!(pointers_present) || brolly_process_forked()) return brolly_refuse_call(__func__)

// Checks the size field that starts a public struct. A larger struct, from a later header, is fine
// if `is_input` is false or the fields that we do not know are zero.
brolly_status_t brolly_check_struct(const void* value, size_t known_size, bool is_input);

// Checks that [offset, offset + bytes) lies within `size` bytes of `what`.
brolly_status_t brolly_check_range(const char* what, uint64_t offset, uint64_t bytes,
                                   uint64_t size);

brolly_status_t brolly_check_disjoint(const void* first, const void* second, uint64_t bytes);

// Refuses bits outside `known`.
brolly_status_t brolly_check_bits(const char* what, uint32_t bits, uint32_t known);

#endif  // BROLLY_RUNTIME_OBJECT_H_

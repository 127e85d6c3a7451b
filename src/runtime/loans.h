// Pools for the engine and the plugin, which know memory by its address. Nothing here is in a
// queue's order: the caller gives back only what the device has finished with.
#ifndef BROLLY_RUNTIME_LOANS_H_
#define BROLLY_RUNTIME_LOANS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "brolly/pool.h"

brolly_device_t* brolly_pool_device(const brolly_pool_t* pool);

// Both calls are cheap when warm. A loan does not keep its pool alive.
brolly_status_t brolly_pool_lend(brolly_pool_t* pool, size_t bytes, void** out_memory);
void brolly_pool_take_back(brolly_pool_t* pool, void* memory);

// The size of the loan at that address, after rounding.
uint64_t brolly_pool_loan_bytes(brolly_pool_t* pool, const void* memory);

// Counts memory from elsewhere against the pool's cap, or fails as an allocation would.
brolly_status_t brolly_pool_charge(brolly_pool_t* pool, uint64_t bytes);
void brolly_pool_refund(brolly_pool_t* pool, uint64_t bytes);

typedef struct brolly_pool_budget_t {
  uint64_t held_bytes;  // charged, or in slabs that are in use
  uint64_t max_bytes;   // UINT64_MAX if there is no cap
} brolly_pool_budget_t;

brolly_pool_budget_t brolly_pool_budget(brolly_pool_t* pool);

// Gives the driver all but `spare_bytes` of the unused memory, and forgets the peak. With none to
// spare, slabs that hold loans follow as those come back. A release threshold that the user has set
// is honoured. Accepts NULL.
void brolly_pool_drain(brolly_pool_t* pool, uint64_t spare_bytes);

#endif  // BROLLY_RUNTIME_LOANS_H_

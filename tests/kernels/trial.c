#include "tests/kernels/trial.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/arch/bfloat.h"
#include "kernels/reduce/order.h"
#include "tests/kernels/emitter.h"

#define GUARD_BYTES 1024
#define GUARD_VALUE 0xff
#define FAULT_SITE 77

__extension__ typedef _Float16 half_t;

void* allocate_or_exit(size_t count, size_t element_size) {
  void* memory = calloc(count ? count : 1, element_size);
  if (!memory) exit_on_error(brolly_error(BROLLY_OUT_OF_MEMORY, "the host is out of memory"));
  return memory;
}

void trial_fail(trial_t* trial, const char* format, ...) {
  if (trial->failure[0]) return;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(trial->failure, sizeof(trial->failure), format, arguments);
  va_end(arguments);
}

// SplitMix64.
uint64_t trial_random(trial_t* trial) {
  uint64_t bits = trial->random_state += 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

int64_t trial_random_below(trial_t* trial, int64_t limit) {
  return (int64_t)(trial_random(trial) % (uint64_t)limit);
}

double trial_uniform(trial_t* trial, double low, double high) {
  return low + (high - low) * (double)(trial_random(trial) >> 11) * 0x1p-53;
}

int64_t trial_sample(trial_t* trial, int64_t i, int64_t count, int64_t extent) {
  if (count == extent || i == 0) return i;
  if (i == count - 1) return extent - 1;
  return i * extent / count + trial_random_below(trial, extent / count);
}

static size_t tensor_bytes(const tensor_t* tensor) {
  return (size_t)tensor->count * (size_t)brolly_type_size(tensor->type);
}

static size_t guarded_bytes(const tensor_t* tensor) {
  return tensor->front_bytes + tensor_bytes(tensor) + GUARD_BYTES;
}

tensor_t* tensor_make(trial_t* trial, const char* name, brolly_type_t type, int64_t count,
                      bool misaligned) {
  tensor_t* tensor = allocate_or_exit(1, sizeof(*tensor));
  *tensor = (tensor_t){.name = name, .type = type, .count = count, .next = trial->tensors};
  tensor->front_bytes = GUARD_BYTES + (misaligned ? (size_t)brolly_type_size(type) : 0);
  char* host = allocate_or_exit(guarded_bytes(tensor), 1);
  memset(host, GUARD_VALUE, guarded_bytes(tensor));
  tensor->host = host + tensor->front_bytes;
  tensor->device =
      (char*)device_allocate(trial->device, guarded_bytes(tensor)) + tensor->front_bytes;
  trial->tensors = tensor;
  return tensor;
}

tensor_t* tensor_make_uniform(trial_t* trial, const char* name, brolly_type_t type, int64_t count,
                              bool misaligned, double low, double high) {
  tensor_t* tensor = tensor_make(trial, name, type, count, misaligned);
  for (int64_t i = 0; i < count; ++i) tensor_set(tensor, i, trial_uniform(trial, low, high));
  return tensor;
}

void tensor_download(trial_t* trial, tensor_t* tensor) {
  device_read(trial->device, tensor->host, tensor->device, tensor_bytes(tensor));
}

double tensor_get(const tensor_t* tensor, int64_t index) {
  switch (tensor->type) {
    case BROLLY_TYPE_F16:
      return (float)((const half_t*)tensor->host)[index];
    case BROLLY_TYPE_BF16:
      return float_from_bf16(((const uint16_t*)tensor->host)[index]);
    case BROLLY_TYPE_F32:
      return ((const float*)tensor->host)[index];
    case BROLLY_TYPE_F64:
      return ((const double*)tensor->host)[index];
    case BROLLY_TYPE_I32:
      return ((const int32_t*)tensor->host)[index];
    case BROLLY_TYPE_I64:
      return (double)((const int64_t*)tensor->host)[index];
    case BROLLY_TYPE_U32:
      return ((const uint32_t*)tensor->host)[index];
    case BROLLY_TYPE_I16:
      return ((const int16_t*)tensor->host)[index];
    case BROLLY_TYPE_U16:
      return ((const uint16_t*)tensor->host)[index];
    case BROLLY_TYPE_I8:
      return ((const int8_t*)tensor->host)[index];
    default:
      return ((const uint8_t*)tensor->host)[index];
  }
}

void tensor_set(tensor_t* tensor, int64_t index, double value) {
  switch (tensor->type) {
    case BROLLY_TYPE_F16:
      ((half_t*)tensor->host)[index] = (half_t)(float)value;
      break;
    case BROLLY_TYPE_BF16:
      ((uint16_t*)tensor->host)[index] = bf16_from_float((float)value);
      break;
    case BROLLY_TYPE_F32:
      ((float*)tensor->host)[index] = (float)value;
      break;
    case BROLLY_TYPE_F64:
      ((double*)tensor->host)[index] = value;
      break;
    default:
      brolly_store_bits(tensor->host, brolly_type_size(tensor->type), index,
                        (uint64_t)(int64_t)value);
  }
}

static void check_guard(trial_t* trial, const tensor_t* tensor, int64_t offset) {
  uint8_t guard[GUARD_BYTES];
  device_read(trial->device, guard, (char*)tensor->device + offset, sizeof(guard));
  for (int64_t i = 0; i < GUARD_BYTES; ++i) {
    if (guard[i] == GUARD_VALUE) continue;
    trial_fail(trial, "a kernel wrote byte %" PRId64 " of %s, which has %zu", offset + i,
               tensor->name, tensor_bytes(tensor));
    return;
  }
}

void trial_begin(trial_t* trial, device_t* device, const char* name) {
  *trial = (trial_t){.device = device, .target = *device_target(device)};
  for (const char* letter = name; *letter; ++letter) {
    trial->random_state = trial_random(trial) + (uint8_t)*letter;
  }
  *device_fault_record(device) = (brolly_fault_t){0};
  trial->emitter = emitter_create(trial);
}

void trial_end(trial_t* trial) {
  emitter_destroy(trial->emitter);
  while (trial->tensors) {
    tensor_t* tensor = trial->tensors;
    if (tensor->is_uploaded && !trial->has_lost_device) {
      check_guard(trial, tensor, -GUARD_BYTES);
      check_guard(trial, tensor, (int64_t)tensor_bytes(tensor));
    }
    trial->tensors = tensor->next;
    device_free(trial->device, (char*)tensor->device - tensor->front_bytes);
    free((char*)tensor->host - tensor->front_bytes);
    free(tensor);
  }
}

bool trial_run(trial_t* trial, brolly_status_t emitted) {
  for (tensor_t* tensor = trial->tensors; tensor; tensor = tensor->next) {
    if (tensor->is_uploaded) continue;
    device_write(trial->device, (char*)tensor->device - tensor->front_bytes,
                 (char*)tensor->host - tensor->front_bytes, guarded_bytes(tensor));
    tensor->is_uploaded = true;
  }
  brolly_status_t status = emitted ? emitted : emitter_flush(trial->emitter);
  if (status) trial_fail(trial, "%s", brolly_status_message(status));
  trial->has_lost_device = status && !emitted;
  brolly_status_free(status);
  return !trial->failure[0];
}

static void fail_at(trial_t* trial, const tensor_t* tensor, int64_t index, double expected) {
  trial_fail(trial, "%s[%" PRId64 "] is %.7g, not %.7g", tensor->name, index,
             tensor_get(tensor, index), expected);
}

void trial_compare(trial_t* trial, const tensor_t* tensor, int64_t index, double expected) {
  double tolerance = tensor->type == BROLLY_TYPE_F16 ? 1e-2 : 5e-5;
  if (tensor->type == BROLLY_TYPE_F32 && strstr(trial->kernels, "gemm_split_")) tolerance = 1e-4;
  if (strstr(trial->kernels, "prefill_split_")) tolerance = 1e-4;
  if (tensor->type == BROLLY_TYPE_BF16) tolerance = 8e-2;  // it has three bits fewer than fp16
  double error = fabs(tensor_get(tensor, index) - expected) / fmax(fabs(expected), 1);
  if (isnan(error)) error = isnan(expected) && isnan(tensor_get(tensor, index)) ? 0 : INFINITY;
  trial->worst_error = fmax(trial->worst_error, error);
  if (error > tolerance) fail_at(trial, tensor, index, expected);
}

void trial_compare_exactly(trial_t* trial, const tensor_t* tensor, int64_t index, double expected) {
  double actual = tensor_get(tensor, index);
  if (isnan(expected) ? !isnan(actual) : actual != expected) {
    fail_at(trial, tensor, index, expected);
  }
}

void trial_expect_written(trial_t* trial, const tensor_t* tensor) {
  for (int64_t i = 0; i < tensor->count; ++i) {
    if (isnan(tensor_get(tensor, i))) trial_fail(trial, "%s[%" PRId64 "] is NaN", tensor->name, i);
  }
}

brolly_fault_sink_t trial_fault_sink(trial_t* trial) {
  return (brolly_fault_sink_t){device_fault_record(trial->device), FAULT_SITE};
}

void trial_expect_fault(trial_t* trial, brolly_fault_kind_t kind, int64_t value, int64_t limit) {
  const brolly_fault_t* fault = device_fault_record(trial->device);
  bool details_match = fault->value == value && fault->limit == limit && fault->site == FAULT_SITE;
  if (fault->kind == (int32_t)kind && (kind == BROLLY_FAULT_NONE || details_match)) return;
  trial_fail(trial,
             "the fault is of kind %d (%" PRId64 ", limit %" PRId64
             ", site %d), not of kind %d (%" PRId64 ", limit %" PRId64 ")",
             fault->kind, fault->value, fault->limit, fault->site, (int)kind, value, limit);
}

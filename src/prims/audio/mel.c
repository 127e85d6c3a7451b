// The matrix that turns a spectrum into mel bands.
#include <inttypes.h>
#include <math.h>

#include "kernels/audio/mel_args.h"
#include "src/prims/core/simple.h"

static const char* const names[] = {"num_mel_bins", "dft_length", "sample_rate", "lower_edge_hertz",
                                    "upper_edge_hertz"};

static int64_t count_of(const brolly_call_t* call, int slot) {
  return brolly_host_size(call->inputs[slot], 0);
}

static double hertz_of(const brolly_call_t* call, int slot) {
  return *(const float*)call->inputs[slot]->data;
}

static brolly_status_t infer(const brolly_call_t* call) {
  for (int slot = 0; slot <= BROLLY_MEL_HIGHEST; ++slot) {
    BROLLY_TRY(brolly_expect_one(call->inputs[slot], names[slot]));
    if (slot < BROLLY_MEL_LOWEST && count_of(call, slot) < 1) {
      return brolly_error(BROLLY_INVALID_ARGUMENT, "%s is %" PRId64 ", but must be positive",
                          names[slot], count_of(call, slot));
    }
  }
  int64_t length = count_of(call, BROLLY_MEL_LENGTH);
  int64_t bins = length / 2 + 1;
  double lowest = hertz_of(call, BROLLY_MEL_LOWEST);
  double highest = hertz_of(call, BROLLY_MEL_HIGHEST);
  double last = floor((double)(length + 1) * highest / (double)count_of(call, BROLLY_MEL_RATE));
  // At the Nyquist frequency of an odd length the last bin is one past the end, but no band is.
  if (!(lowest >= 0 && lowest <= highest && last <= (double)(bins - 1 + length % 2))) {
    return brolly_error(BROLLY_INVALID_ARGUMENT,
                        "the edges are %g and %g Hz, but must rise from 0 to half of sample_rate",
                        lowest, highest);
  }
  call->outputs[0]->shape = (brolly_shape_t){2, {bins, count_of(call, BROLLY_MEL_BANDS)}};
  return NULL;
}

// As in ONNX's reference, there is one step more than the edges use.
static brolly_status_t emit(brolly_emitter_t* emitter, const brolly_call_t* call) {
  brolly_mel_t mel = {.y = call->outputs[0]->data,
                      .bands = count_of(call, BROLLY_MEL_BANDS),
                      .lowest = hertz_of(call, BROLLY_MEL_LOWEST),
                      .points = (double)(count_of(call, BROLLY_MEL_LENGTH) + 1),
                      .sample_rate = (double)count_of(call, BROLLY_MEL_RATE)};
  double top = BROLLY_MEL_KNEE + hertz_of(call, BROLLY_MEL_HIGHEST);
  mel.log_step = log(top / (BROLLY_MEL_KNEE + mel.lowest)) / (double)(mel.bands + 2);
  brolly_item_kernel_t kernel = {BROLLY_KERNEL_cpu_mel, BROLLY_KERNEL_mel,
                                 .items = call->outputs[0]->count};
  return brolly_emit_items(emitter, kernel, &mel, sizeof(mel));
}

const brolly_primitive_t brolly_primitive_mel = {.role = brolly_role_all_on_host,
                                                 .infer = infer,
                                                 .emit = emit,
                                                 .runs_on_host = true,
                                                 .grows = true};

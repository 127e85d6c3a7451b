#include "src/prims/reduce/lines.h"

#include <math.h>

#include "src/prims/core/vector_cpu.h"

// A thread that took more steps would be slow to finish, and its fp32 sum would lose digits.
#define MAX_STEPS 64
#define MAX_PART_LENGTH (1 << 30)
// Neighbouring teams need read no more than this many bytes together, nor fewer than a sector.
#define WIDEST_SEGMENT 512
#define SECTOR_BYTES 32
#define CACHE_LINE_BYTES 128

// Cycles, and instructions of one thread.
#define MEMORY_LATENCY 800.0
#define CACHE_LATENCY 300.0
#define SHUFFLE_LATENCY 30.0
#define BARRIER_LATENCY 100.0
#define JOIN_LATENCY 1400.0
#define CYCLES_TO_LOAD 1.3
#define CYCLES_TO_STORE 3.5
#define SETUP_INSTRUCTIONS 120
#define ACCESS_INSTRUCTIONS 5
// Strides, where the lines need not be rows.
#define MORE_SETUP_ACROSS 50
#define MORE_AN_ACCESS_ACROSS 2
#define SHUFFLE_INSTRUCTIONS 6
#define BARRIER_INSTRUCTIONS 30
// A processor runs about this many threads' instructions a cycle, and a lone thread one in so many.
#define ISSUE_RATE 100.0
#define LONE_ISSUE_CYCLES 3.0

brolly_lines_t brolly_lines_along(const brolly_shape_t* shape, int first, int end) {
  int64_t inner = brolly_shape_span(shape, end, shape->rank);
  return (brolly_lines_t){.count = brolly_shape_span(shape, 0, first) * inner,
                          .length = brolly_shape_span(shape, first, end),
                          .inner = inner};
}

brolly_operand_t brolly_operand(const brolly_tensor_t* tensor) {
  if (!tensor) return (brolly_operand_t){0};
  return (brolly_operand_t){tensor->data, tensor->type, brolly_type_size(tensor->type)};
}

brolly_operand_t brolly_add_operand(brolly_lines_t* lines, brolly_operand_t operand) {
  if (!operand.bytes) return operand;
  lines->types |= 1u << operand.type;
  lines->bytes = (int32_t)brolly_max(lines->bytes, operand.bytes);
  lines->addresses |= (uintptr_t)operand.data / (size_t)operand.bytes;
  return operand;
}

static brolly_division_t divide(const brolly_lines_t* lines, int64_t tile_lines,
                                int64_t part_length) {
  return (brolly_division_t){
      .lines = lines->count,
      .length = lines->length,
      .stride = lines->is_reversed ? -lines->inner : lines->inner,
      .inner = brolly_reciprocal(lines->inner),
      .tiles = brolly_reciprocal(brolly_ceil_div(lines->count, tile_lines)),
      .part_length = part_length,
      .parts = (int32_t)brolly_max(brolly_ceil_div(lines->length, part_length), 1),
      .tile_lines = (int32_t)tile_lines};
}

static brolly_line_plan_t plan_for_cpu(const brolly_target_t* target,
                                       const brolly_line_unit_t* unit,
                                       const brolly_lines_t* lines) {
  // A tile of columns is at least a cache line wide.
  int64_t width = brolly_min(lines->inner, CACHE_LINE_BYTES / 2 / brolly_max(lines->bytes, 1));
  int64_t length = brolly_max(lines->length, 1);
  int64_t groups = brolly_ceil_div(lines->count, width);
  int64_t tiles = brolly_cpu_blocks(target, groups, width * length * lines->bytes * unit->tensors);
  int64_t parts = 1;
  if (unit->split == BROLLY_SPLIT_STEPS) {
    // Whole rows of columns stream best.
    int64_t blocks = brolly_cpu_blocks(target, lines->count * length, lines->bytes * unit->tensors);
    tiles = brolly_min(blocks, lines->count / lines->inner);
    parts = brolly_ceil_div(blocks, tiles);
  }
  int64_t tile_lines = brolly_min(brolly_ceil_div(groups, tiles) * width, INT32_MAX);
  return (brolly_line_plan_t){unit->job,
                              {target, true, unit->cpu},
                              divide(lines, tile_lines, brolly_ceil_div(length, parts))};
}

// One way to lay a row's block over the lines.
typedef struct layout_t {
  const brolly_line_unit_t* unit;
  const brolly_line_row_t* row;
  const brolly_lines_t* lines;
  int thread_lines;
  int neighbour_bits;
  int team_bits;
} layout_t;

static int64_t tile_lines(const layout_t* layout) {
  return (int64_t)(layout->row->threads >> layout->team_bits) * layout->thread_lines;
}

static int64_t step_length(const layout_t* layout) {
  return (int64_t)(layout->row->slots / layout->thread_lines) << layout->team_bits;
}

// The cache's cycles for one access of a wave to each tensor. It is some segments, evenly spaced.
static double access_cycles(const layout_t* layout, int wave_size) {
  const brolly_lines_t* lines = layout->lines;
  bool is_row = lines->inner == 1;
  int64_t together =
      brolly_min(1 << (is_row ? layout->team_bits : layout->neighbour_bits), wave_size);
  double segments = (double)wave_size / (double)together;
  double bytes = (double)(together * layout->row->vector * lines->bytes);
  double pitch = (double)((is_row ? lines->length : lines->inner) * lines->bytes);
  double cache_lines =
      ceil(segments * fmin(ceil(bytes / CACHE_LINE_BYTES), pitch / CACHE_LINE_BYTES));
  double part_sectors = bytes < SECTOR_BYTES ? segments * fmin(pitch / SECTOR_BYTES, 1) : 0;
  return cache_lines * CYCLES_TO_LOAD +
         (layout->unit->tensors - 1) * fmax(cache_lines, part_sectors) * CYCLES_TO_STORE;
}

static brolly_cost_t estimate_block(const brolly_target_t* target, const layout_t* layout,
                                    int64_t part_length) {
  const brolly_line_unit_t* unit = layout->unit;
  const brolly_line_row_t* row = layout->row;
  double steps =
      (double)brolly_ceil_div(brolly_min(part_length, layout->lines->length), step_length(layout));
  double accesses = steps * row->slots / row->vector;
  double combinations = unit->combinations * (unit->split == BROLLY_SPLIT_JOINED ? 1 : steps);
  bool spans_waves =
      layout->team_bits && 1 << (layout->neighbour_bits + layout->team_bits) > target->wave_size;
  bool is_across = row->access == BROLLY_LINE_ACROSS;
  double instructions =
      SETUP_INSTRUCTIONS + is_across * MORE_SETUP_ACROSS + steps * row->slots * unit->instructions +
      accesses * unit->tensors * (ACCESS_INSTRUCTIONS + is_across * MORE_AN_ACCESS_ACROSS) +
      combinations * layout->thread_lines *
          (layout->team_bits * SHUFFLE_INSTRUCTIONS + spans_waves * BARRIER_INSTRUCTIONS);
  double waves = (double)row->threads / target->wave_size;
  double busy = fmax(instructions * row->threads / ISSUE_RATE,
                     waves * accesses * access_cycles(layout, target->wave_size));
  double latency =
      steps * MEMORY_LATENCY + instructions * LONE_ISSUE_CYCLES +
      combinations * (layout->team_bits * SHUFFLE_LATENCY + spans_waves * BARRIER_LATENCY);
  if (layout->lines->has_weights && !row->prefetches) latency += 2 * CACHE_LATENCY;
  if (steps > MAX_STEPS) latency *= steps;
  return (brolly_cost_t){.resident = row->resident, .busy = busy, .latency = latency};
}

static brolly_cost_t estimate(const brolly_target_t* target, const layout_t* layout,
                              int64_t part_length) {
  const brolly_line_unit_t* unit = layout->unit;
  const brolly_lines_t* lines = layout->lines;
  int64_t parts = brolly_max(brolly_ceil_div(lines->length, part_length), 1);
  brolly_cost_t cost = estimate_block(target, layout, part_length);
  cost.blocks = brolly_ceil_div(lines->count, tile_lines(layout)) * parts;
  // Blocks that start while the previous kernel runs crowd onto the processors that free up first.
  int64_t full = (int64_t)cost.resident * target->processors;
  if (unit->split == BROLLY_SPLIT_HELD && cost.blocks < full) {
    cost.blocks = brolly_min(2 * cost.blocks, full);
  }
  // The bytes are left out: they are the same for every candidate, and would make all the good ones
  // tie.
  if (parts == 1) return cost;
  double gathering = (double)brolly_ceil_div(parts, 1 << layout->team_bits) * CACHE_LATENCY / 2;
  if (unit->split == BROLLY_SPLIT_JOINED) {
    cost.latency += MEMORY_LATENCY;
    cost.extra = JOIN_LATENCY + gathering * (layout->thread_lines > 1 ? 2 : 1);
  } else if (unit->split == BROLLY_SPLIT_CARRIED) {
    double bytes = (double)lines->count * (double)lines->length * lines->bytes;
    cost.latency += gathering;
    cost.extra = BROLLY_LAUNCH_CYCLES + bytes / (BROLLY_MEMORY_RATE * target->processors);
  }
  return cost;
}

static void offer(brolly_line_plan_t* plan, const layout_t* layout, int64_t part_length) {
  if (part_length > MAX_PART_LENGTH) return;
  brolly_cost_t cost = estimate(plan->choice.target, layout, part_length);
  if (!brolly_offer(&plan->choice, layout->row->kernel, cost)) return;
  plan->threads = layout->row->threads;
  plan->division = divide(layout->lines, tile_lines(layout), part_length);
  plan->division.neighbour_bits = layout->neighbour_bits;
  plan->division.team_bits = layout->team_bits;
}

static void offer_splits(brolly_line_plan_t* plan, const layout_t* layout) {
  const brolly_lines_t* lines = layout->lines;
  brolly_split_t split = layout->unit->split;
  int64_t step = step_length(layout);
  int64_t steps = brolly_max(brolly_ceil_div(lines->length, step), 1);
  if (lines->part_length || split == BROLLY_SPLIT_STEPS) {
    offer(plan, layout, lines->part_length ? lines->part_length : step);
    return;
  }
  if (steps == 1 || split != BROLLY_SPLIT_HELD) offer(plan, layout, steps * step);
  int64_t tiles = brolly_ceil_div(lines->count, tile_lines(layout));
  bool can_join = split == BROLLY_SPLIT_JOINED && tiles <= BROLLY_EMITTER_COUNTERS;
  if (steps == 1 || !(can_join || split == BROLLY_SPLIT_CARRIED)) return;
  // Parts that give each processor 1, 2, 4 and so on blocks, until it has had several fills.
  int64_t processors = plan->choice.target->processors;
  for (int64_t blocks = 1, part_steps = steps; part_steps > 1; blocks *= 2) {
    if (blocks > 4 * (int64_t)layout->row->resident && part_steps <= MAX_STEPS) break;
    int64_t fewer = brolly_ceil_div(steps, brolly_max(blocks * processors / tiles, 1));
    if (fewer < part_steps) offer(plan, layout, fewer * step);
    part_steps = fewer;
  }
}

// From the team that takes a line in one step, or else the largest, down.
static void offer_teams(brolly_line_plan_t* plan, layout_t layout) {
  const brolly_lines_t* lines = layout.lines;
  int64_t least = brolly_min(lines->least_part_length, lines->length);
  layout.team_bits = 0;
  while (step_length(&layout) < lines->length &&
         2 << (layout.neighbour_bits + layout.team_bits) <= layout.row->threads) {
    ++layout.team_bits;
  }
  if (step_length(&layout) < least && layout.neighbour_bits > 0) return;
  do {
    offer_splits(plan, &layout);
    // Smaller teams would only leave more of the block idle.
    if (tile_lines(&layout) >= lines->count || layout.unit->split == BROLLY_SPLIT_HELD) return;
  } while (--layout.team_bits >= 0 && step_length(&layout) >= least);
}

static bool fits(const brolly_line_row_t* row, const brolly_lines_t* lines) {
  if (lines->types & ~row->types || lines->addresses % (size_t)row->vector) return false;
  if (lines->has_skip && !row->takes_skip) return false;
  if (row->access == BROLLY_LINE_ALONG) {
    return lines->inner == 1 && lines->length % row->vector == 0 && !lines->is_reversed;
  }
  return row->vector == 1 || (lines->inner % row->vector == 0 && !lines->is_reversed);
}

brolly_line_plan_t brolly_plan_lines(const brolly_target_t* target, const brolly_line_unit_t* unit,
                                     const brolly_lines_t* lines) {
  if (target->kind == BROLLY_TARGET_CPU) return plan_for_cpu(target, unit, lines);
  brolly_line_plan_t plan = {unit->job, {target}};
  for (const brolly_line_row_t* row = unit->rows; row < unit->rows + unit->row_count; ++row) {
    if (!fits(row, lines)) continue;
    layout_t layout = {unit, row, lines, row->access == BROLLY_LINE_ACROSS ? row->vector : 1};
    // Neighbouring teams take neighbouring columns: as many as there are, within the bounds.
    int64_t access_bytes = (int64_t)layout.row->vector * lines->bytes;
    while (layout.thread_lines << layout.neighbour_bits < lines->inner &&
           2 << layout.neighbour_bits <= row->threads &&
           access_bytes << layout.neighbour_bits < WIDEST_SEGMENT) {
      ++layout.neighbour_bits;
    }
    // They go below a sector only where a team must have the threads.
    for (bool is_wanted = true; is_wanted && layout.neighbour_bits >= 0; --layout.neighbour_bits) {
      offer_teams(&plan, layout);
      is_wanted = (access_bytes << layout.neighbour_bits) / 2 >= SECTOR_BYTES ||
                  (lines->least_part_length && !plan.choice.has_choice);
    }
  }
  return plan;
}

brolly_status_t brolly_take_join(brolly_emitter_t* emitter, const brolly_line_plan_t* plan,
                                 brolly_join_t* out_join) {
  const brolly_division_t* division = &plan->division;
  *out_join = (brolly_join_t){0};
  if (division->parts <= 1) return NULL;
  out_join->counters = brolly_emitter_counters(emitter);
  return brolly_emitter_scratch(emitter, division->parts * division->lines, BROLLY_PARTIAL_BYTES,
                                &out_join->partials);
}

brolly_status_t brolly_take_maps(brolly_emitter_t* emitter, int64_t lines, brolly_affine_t* maps) {
  float** arrays[] = {&maps->centres, &maps->factors, &maps->addends};
  for (size_t index = 0; index < BROLLY_COUNT_OF(arrays); ++index) {
    void* memory = *arrays[index];
    if (!memory) BROLLY_TRY(brolly_emitter_scratch(emitter, lines, sizeof(float), &memory));
    *arrays[index] = memory;
  }
  return NULL;
}

brolly_status_t brolly_emit_lines(brolly_emitter_t* emitter, const brolly_line_plan_t* plan,
                                  void* arguments, size_t argument_bytes) {
  BROLLY_TRY(brolly_check_choice(&plan->choice, plan->job));
  *(brolly_division_t*)arguments = plan->division;
  brolly_grid_t grid = {.x = plan->division.tiles.value * plan->division.parts,
                        .threads = plan->threads};
  return brolly_emit(emitter, plan->choice.kernel, grid, arguments, argument_bytes);
}

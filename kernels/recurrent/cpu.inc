// ROW(name, chips)
SIMD_ROWS(cpu_recurrence)

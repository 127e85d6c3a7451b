// ROW(name, chips, stage, type). Each scan follows the row that prepares its chunks.
ROW(amd_chunk_prepare_f16, AMD_MATRIX, PREPARE, F16)
ROW(amd_chunk_scan_f16, AMD_MATRIX, SCAN, F16)
ROW(amd_chunk_prepare_bf16, AMD_MATRIX, PREPARE, BF16)
ROW(amd_chunk_scan_bf16, AMD_MATRIX, SCAN, BF16)
ROW(amd_chunk_prepare_f32, AMD_MATRIX, PREPARE, F32)
ROW(amd_chunk_scan_f32, AMD_MATRIX, SCAN, F32)

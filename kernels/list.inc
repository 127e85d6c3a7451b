// Every kernel of the engine. The includer defines both macros.
//
// BROLLY_CPU_KERNEL(name) is the function brolly_<name>, a brolly_cpu_kernel_t.
// BROLLY_GPU_KERNEL(family, unit, name) is KERNEL(name, ...) in kernels/gpu/<family>/<unit>.cu.
//
// Families: `portable` builds for every chip, `nvidia` for every NVIDIA chip, `hopper` for sm_90,
// and `amd` for every AMD chip. A unit may leave out a kernel that the chip cannot run.
#include "kernels/cpu/heavy.inc"
#include "kernels/cpu/simple.inc"
#include "kernels/gpu/amd/kernels.inc"
#include "kernels/gpu/hopper/kernels.inc"
#include "kernels/gpu/nvidia/kernels.inc"
#include "kernels/gpu/portable/heavy.inc"
#include "kernels/gpu/portable/simple.inc"

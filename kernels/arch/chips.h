// Turns a unit's rows (kernels/rows.h) into kernels. The unit defines INSTANCE(name, ...) as the
// kernel of one row, and then includes its rows. Those that name other chips leave no code.
#ifndef BROLLY_KERNELS_ARCH_CHIPS_H_
#define BROLLY_KERNELS_ARCH_CHIPS_H_

#define ROW(name, chips, ...) ON_##chips(INSTANCE, INSTANCE_OF_OTHER_CHIPS)(name, ##__VA_ARGS__)
#define INSTANCE_OF_OTHER_CHIPS(...)

#define ON_GPU(yes, no) yes

#if defined(__GFX9__) || defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#define IS_AMD 1
#define ON_AMD(yes, no) yes
#define ON_NVIDIA(yes, no) no
#else
#define IS_AMD 0
#define ON_AMD(yes, no) no
#define ON_NVIDIA(yes, no) yes
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define ON_AMPERE(yes, no) no
#else
#define ON_AMPERE ON_NVIDIA
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ != 900
#define ON_HOPPER(yes, no) no
#else
#define ON_HOPPER ON_NVIDIA
#endif

#if defined(__GFX9__)
#define ON_CDNA(yes, no) yes
#else
#define ON_CDNA(yes, no) no
#endif

#if defined(__GFX10__)
#define ON_RDNA2(yes, no) yes
#define ON_AMD_MATRIX(yes, no) no
#else
#define ON_RDNA2(yes, no) no
#define ON_AMD_MATRIX ON_AMD
#endif

#endif  // BROLLY_KERNELS_ARCH_CHIPS_H_

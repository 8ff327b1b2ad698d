// Interface between the kernel's translation unit (instrumented) and runtime.cpp (never).
#pragma once
struct dim3 { unsigned x, y, z; };
namespace emu {
__attribute__((const)) dim3 builtin(int which);  // constant within a fiber
unsigned char* dynamic_smem();
void syncthreads(int line);
bool syncthreads_or(int line, bool vote);
void syncwarp(unsigned mask);
unsigned long long shuffle(unsigned mask, unsigned long long bits, int src_lane);
unsigned ballot(unsigned mask, bool vote);
void atomic_access(void* p, int size);
void cp_async16(void* dst, const void* src);
void cp_commit();
void cp_wait(int pending);
void ldmatrix_x4(unsigned* r, const void* row);
void mma_s8(int* c, const unsigned* a, unsigned b0, unsigned b1);
void mma_f16(float* c, const unsigned* a, unsigned b0, unsigned b1);
}  // namespace emu

// Runs a CUDA grid on one OS thread: blocks one after another, each CUDA thread a fiber.
// Linux only, and not re-entrant. Away from x86-64 it switches fibers with ucontext, which is much slower.
#include "runtime.h"
#include <link.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <algorithm>
#include <cmath>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

struct Range {
  char* base; size_t size;
  bool has(const void* p, size_t n) const { size_t o = uintptr_t(p) - uintptr_t(base); return o < size && n <= size - o; }
};
struct Launch {  // mirrored in kernels.py
  dim3 grid, block;
  int seed, n_buffers;
  void (*entry)(void** args);
  Range* buffers; Range dynamic; void** args;
  long bank_conflicts; uintptr_t error_pc; char error[256];
};

namespace {
// ---------------------------------------------------------------- fibers
constexpr int POISON = 0xCB;
constexpr size_t STACK = 64 << 10, PAGE = 4096;
enum State { READY, AT_WARP, AT_BLOCK, DONE };
struct Copy { void* dst; const void* src; int group; };
struct Fiber;
using WarpOp = void (*)(Fiber* warp, unsigned lanes);
#ifndef __x86_64__
using Context = ucontext_t;
void emu_switch(Context* from, Context* to) { swapcontext(from, to); }
#else
using Context = void*;  // saved stack pointer
extern "C" void emu_switch(Context* from, Context* to);
asm(".pushsection .text; .globl emu_switch; .hidden emu_switch; emu_switch:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15; mov %rsp,(%rdi); mov (%rsi),%rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax; .popsection");
#endif
struct Fiber {
  Context context; State state; int tid, line, group; dim3 index; Range stack;
  WarpOp op; unsigned mask; void* operands; void* pc;  // the collective it waits in
  std::vector<Copy> copies;
};
Launch* L;
Fiber fibers[1024], *cur;
Context scheduler;
dim3 block_index;
Range static_smem, image;
bool in_fiber;
unsigned block_epoch, warp_epoch[32];  // barriers passed so far
#define CALLER __builtin_return_address(0)

void park(State s) { cur->state = s; emu_switch(&cur->context, &scheduler); }

void fail(void* pc, const char* format, ...) {  // ends the launch; the first error wins
  if (!L->error[0]) {
    int n = snprintf(L->error, 64, "block %u thread %d: ", block_index.x, cur->tid);
    va_list v; va_start(v, format); vsnprintf(L->error + n, sizeof L->error - n, format, v); va_end(v);
    L->error_pc = pc ? (char*)pc - 1 - image.base : 0;
  }
  if (in_fiber) park(DONE);
}
void fiber_main() { L->entry(L->args); park(DONE); }

void start(Fiber& f, int tid) {
  if (!f.stack.base) {
    char* p = (char*)mmap(0, PAGE + STACK + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(p, PAGE, PROT_NONE);
    f.stack = {p + PAGE, STACK + tid % 64 * 64};  // stagger the tops across cache sets
  }
  dim3 b = L->block;
  f.state = READY; f.tid = tid; f.group = 0; f.copies.clear();
  f.index = {tid % b.x, tid / b.x % b.y, tid / b.x / b.y};
#ifndef __x86_64__
  getcontext(&f.context);
  f.context.uc_stack = {f.stack.base, 0, f.stack.size};
  makecontext(&f.context, fiber_main, 0);
#else
  void** top = (void**)(f.stack.base + f.stack.size);
  top[-1] = nullptr; top[-2] = (void*)fiber_main; f.context = top - 8;
#endif
}

// ---------------------------------------------------------------- access checker
// One shadow cell per byte of shared memory. Two accesses conflict when different threads make
// them with no barrier between, whichever order the fibers happened to run in.
enum Kind { READ, WRITE, ATOMIC, ASYNC_ISSUE, ASYNC_LAND };
struct Stamp {
  int tid = -1; unsigned block = 0, warp = 0; bool many_threads = false, many_warps = false;
  bool races() const {
    if (tid < 0 || block != block_epoch) return false;
    if (many_warps || tid / 32 != cur->tid / 32) return true;
    return warp == warp_epoch[tid / 32] && (many_threads || tid != cur->tid);
  }
  void add() {
    bool live = tid >= 0 && block == block_epoch;
    many_warps = live && (many_warps || tid / 32 != cur->tid / 32);
    many_threads = races();
    tid = cur->tid; block = block_epoch; warp = warp_epoch[tid / 32];
  }
};
struct Cell { Stamp read, write, atomic; bool in_flight = false; };
std::vector<Cell> shadow;

void access(const void* p, size_t n, Kind kind, void* pc) {
  if (!L || cur->stack.has(p, n)) return;
  Cell* c;
  if (L->dynamic.has(p, n)) c = &shadow[(char*)p - L->dynamic.base];
  else if (static_smem.has(p, n)) c = &shadow[L->dynamic.size + ((char*)p - static_smem.base)];
  else {
    for (int i = 0; i < L->n_buffers; ++i) if (L->buffers[i].has(p, n)) return;
    if (!image.has(p, n)) fail(pc, "out-of-bounds %s of %zu bytes", kind == READ ? "read" : "write", n);
    return;
  }
  for (Cell* end = c + n; c < end; ++c) {
    if (c->in_flight && kind != ASYNC_LAND) return fail(pc, "shared memory used before its cp.async was waited for");
    if (c->write.races()) return fail(pc, "shared-memory race with a write by thread %d", c->write.tid);
    if (kind != READ && c->read.races()) return fail(pc, "shared-memory race with a read by thread %d", c->read.tid);
    if (kind != ATOMIC && c->atomic.races()) return fail(pc, "shared-memory race with an atomic by thread %d", c->atomic.tid);
    if ((kind == READ || kind == ATOMIC) && c->write.tid < 0) return fail(pc, "read of uninitialised shared memory");
    (kind == READ ? c->read : kind == ATOMIC ? c->atomic : c->write).add();
    c->in_flight = kind == ASYNC_ISSUE;
  }
}

// ---------------------------------------------------------------- scheduler
void collective(WarpOp op, unsigned mask, void* operands, void* pc) {
  if (!(mask >> cur->tid % 32 & 1)) fail(pc, "lane is not in its own mask");
  cur->op = op; cur->mask = mask; cur->operands = operands; cur->pc = pc;
  park(AT_WARP);
}

// Runs each ready lane until it parks, then completes the collectives whose lanes have all come.
bool step_warp(Fiber* warp, int size, const int* lane_order) {
  bool moved = false;
  for (int i = 0; i < 32 && !L->error[0]; ++i)
    if (lane_order[i] < size && warp[lane_order[i]].state == READY) {
      cur = warp + lane_order[i]; moved = in_fiber = true;
      emu_switch(&scheduler, &cur->context);
      in_fiber = false;
    }
  for (int i = 0; i < size && !L->error[0]; ++i) {
    if (warp[i].state != AT_WARP) continue;
    cur = warp + i;
    unsigned here = 0, alive = 0;
    for (int j = 0; j < size; ++j) {
      alive |= unsigned(warp[j].state != DONE) << j;
      here |= unsigned(warp[j].state == AT_WARP && warp[j].op == cur->op && warp[j].mask == cur->mask) << j;
    }
    if (here != (cur->mask & alive)) continue;
    cur->op(warp, here);
    for (int j = 0; j < size; ++j) if (here >> j & 1) warp[j].state = READY;
    moved = true;
  }
  return moved && !L->error[0];
}

void arrange(std::vector<int>& v, std::mt19937& rng) {
  std::iota(v.begin(), v.end(), 0);
  std::shuffle(v.begin(), v.end(), rng);
}

void run_block(int threads, std::mt19937& rng) {
  for (Range r : {static_smem, L->dynamic}) if (r.size) memset(r.base, POISON, r.size);
  shadow.assign(L->dynamic.size + static_smem.size, Cell());
  for (int t = 0; t < threads; ++t) start(fibers[t], t);
  std::vector<int> warps((threads + 31) / 32), lanes(32);
  for (;; ++block_epoch) {
    arrange(warps, rng); arrange(lanes, rng);
    // Each warp runs all the way to the next __syncthreads before another starts: the largest skew
    // a GPU could show. Round-robin would hide missing barriers.
    for (bool moved = true; moved;) {
      moved = false;
      for (int w : warps)
        while (step_warp(fibers + w * 32, std::min(32, threads - w * 32), lanes.data())) moved = true;
    }
    int line = 0;
    for (cur = fibers; cur < fibers + threads && !L->error[0]; ++cur) {
      if (cur->state == AT_WARP) fail(cur->pc, "deadlock: lanes of mask %08x never arrived", cur->mask);
      if (cur->state != AT_BLOCK) continue;
      if (line && line != cur->line) fail(0, "divergent __syncthreads, lines %d and %d", line, cur->line);
      line = cur->line; cur->state = READY;
    }
    if (!line || L->error[0]) return;
  }
}

thread_local char tls_anchor;  // touching it makes glibc allocate this library's TLS block
int find_self(dl_phdr_info* info, size_t, void*) {
  Range span{(char*)info->dlpi_addr, 0}, tls{(char*)info->dlpi_tls_data, 0};
  for (auto* h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; ++h) {
    if (h->p_type == PT_LOAD) span.size = h->p_vaddr + h->p_memsz;
    if (h->p_type == PT_TLS) tls.size = h->p_memsz;
  }
  if (!span.has(fibers, 1)) return 0;
  image = span; static_smem = tls;
  return 1;
}
// CuPy compiles with -ftz=true. This flushes subnormal doubles too, which a GPU does not.
struct FlushToZero {
#ifdef __x86_64__
  unsigned before = _mm_getcsr();
  FlushToZero() { _mm_setcsr(before | 0x8040); }
  ~FlushToZero() { _mm_setcsr(before); }
#endif
};
template <class T> T& operands(Fiber& f) { return *(T*)f.operands; }
}  // namespace

extern "C" void emu_launch(Launch* launch) {
  L = launch;
  *(volatile char*)&tls_anchor = 0;
  dl_iterate_phdr(find_self, nullptr);
  const FlushToZero as_cupy_compiles;
  std::mt19937 rng(L->seed);
  dim3 g = L->grid;
  std::vector<int> blocks(g.x * g.y * g.z);
  arrange(blocks, rng);
  for (unsigned b : blocks) {
    block_index = {b % g.x, b / g.x % g.y, b / g.x / g.y};
    if (!L->error[0]) run_block(L->block.x * L->block.y * L->block.z, rng);
  }
  L = nullptr;
}

// g++ -fsanitize=thread calls these on every load and store. We supply them; libtsan is not linked.
#define HOOKS(n)                                                        \
  extern "C" void __tsan_read##n(void* p) { access(p, n, READ, CALLER); } \
  extern "C" void __tsan_write##n(void* p) { access(p, n, WRITE, CALLER); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
extern "C" void __tsan_read_range(void* p, size_t n) { access(p, n, READ, CALLER); }
extern "C" void __tsan_write_range(void* p, size_t n) { access(p, n, WRITE, CALLER); }
extern "C" void __tsan_init() {}
// Likewise for -fsanitize=alignment,bounds.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { fail(CALLER, "misaligned access"); }
extern "C" void __ubsan_handle_out_of_bounds(void*, void*) { fail(CALLER, "array index out of bounds"); }

// ---------------------------------------------------------------- intrinsics and PTX
#define EACH_LANE(l) for (int l = 0; l < 32; ++l) if (lanes >> l & 1)
namespace emu {
dim3 builtin(int which) { return which == 0 ? cur->index : which == 1 ? block_index : which == 2 ? L->block : L->grid; }
unsigned char* dynamic_smem() { return (unsigned char*)L->dynamic.base; }
void atomic_access(void* p, int size) { access(p, size, ATOMIC, nullptr); }
void syncthreads(int line) { cur->line = line; park(AT_BLOCK); }
bool syncthreads_or(int line, bool vote) {
  static unsigned last_yes = ~0u, other_yes = ~0u;  // two, as a fast thread may vote at the next barrier before a slow one reads
  const unsigned epoch = block_epoch;
  unsigned& yes = epoch & 1 ? last_yes : other_yes;
  if (vote) yes = epoch;
  syncthreads(line);
  return yes == epoch;
}
void syncwarp(unsigned mask) {  // the checker takes any __syncwarp as ordering the whole warp
  collective([](Fiber* w, unsigned) { ++warp_epoch[w->tid / 32]; }, mask, nullptr, CALLER);
}

unsigned long long shuffle(unsigned mask, unsigned long long bits, int src) {
  struct S { unsigned long long in, out; int src; } s{bits, 0, src};
  collective([](Fiber* w, unsigned lanes) {
    EACH_LANE(l) {  // reading a lane that does not take part gives an undefined value
      S& me = operands<S>(w[l]);
      me.out = lanes >> me.src & 1 ? operands<S>(w[me.src]).in : 0xfff7dead7fc7deadull;
    }
  }, mask, &s, CALLER);
  return s.out;
}

unsigned ballot(unsigned mask, bool vote) {
  unsigned v = vote;
  collective([](Fiber* w, unsigned lanes) {
    unsigned all = 0;
    EACH_LANE(l) all |= operands<unsigned>(w[l]) << l;
    EACH_LANE(l) operands<unsigned>(w[l]) = all;
  }, mask, &v, CALLER);
  return v;
}

// The copy may land at any time from issue to wait, so model both ends: junk at issue, data at wait.
void cp_async16(void* dst, const void* src) {
  if ((uintptr_t(dst) | uintptr_t(src)) & 15) fail(CALLER, "misaligned cp.async");
  if (!L->dynamic.has(dst, 16) && !static_smem.has(dst, 16)) fail(CALLER, "cp.async outside shared memory");
  access(src, 16, READ, CALLER);
  access(dst, 16, ASYNC_ISSUE, CALLER);
  memset(dst, POISON, 16);
  cur->copies.push_back({dst, src, cur->group});
}
void cp_commit() { ++cur->group; }
void cp_wait(int pending) {
  auto c = cur->copies.begin();
  for (; c != cur->copies.end() && c->group < cur->group - pending; ++c) {
    access(c->dst, 16, ASYNC_LAND, CALLER);
    memcpy(c->dst, c->src, 16);
  }
  cur->copies.erase(cur->copies.begin(), c);
}

// Register m of lane l is word l % 4 of the row whose address lane 8m + l / 4 gave.
void ldmatrix_x4(unsigned* r, const void* row) {
  if (uintptr_t(row) & 15) fail(CALLER, "misaligned ldmatrix");
  if (!L->dynamic.has(row, 16) && !static_smem.has(row, 16)) fail(CALLER, "ldmatrix outside shared memory");
  access(row, 16, READ, CALLER);
  struct S { unsigned* r; const char* row; } s{r, (const char*)row};
  collective([](Fiber* w, unsigned lanes) {
    if (~lanes) return fail(cur->pc, "ldmatrix needs all 32 lanes");
    for (int m = 0; m < 4; ++m) {
      unsigned banks = 0;  // conflict-free: the 8 (distinct) rows fall in 8 different groups of banks
      for (int i = 0; i < 8; ++i) banks |= 1 << (uintptr_t(operands<S>(w[8 * m + i]).row) / 16 % 8);
      L->bank_conflicts += banks != 255;
      for (int l = 0; l < 32; ++l) memcpy(operands<S>(w[l]).r + m, operands<S>(w[8 * m + l / 4]).row + l % 4 * 4, 4);
    }
  }, ~0u, &s, CALLER);
}

// m16n8k32.s8, with g = lane / 4 and q = lane % 4:
//   a[i] = A[g + 8 (i % 2)][4q + 16 (i / 2) ..+3]   b[i] = B[4q + 16 i ..+3][g]   c[i] = C[g + 8 (i / 2)][2q + i % 2]
// m16n8k16.f16 lays out the same bytes. `add(c, row of A, column of B)` gives an element of the result.
template <class T, T add(T, const void*, const void*)> void mma(T* c, const unsigned* a, unsigned b0, unsigned b1, void* pc) {
  struct S { T* c; const unsigned* a; unsigned b[2]; } s{c, a, {b0, b1}};
  collective([](Fiber* w, unsigned lanes) {
    if (~lanes) return fail(cur->pc, "mma needs all 32 lanes");
    int8_t A[16][32], Bt[8][32];
    for (int l = 0; l < 32; ++l) {
      for (int i = 0; i < 4; ++i) memcpy(&A[l / 4 + i % 2 * 8][l % 4 * 4 + i / 2 * 16], operands<S>(w[l]).a + i, 4);
      for (int i = 0; i < 2; ++i) memcpy(&Bt[l / 4][l % 4 * 4 + i * 16], operands<S>(w[l]).b + i, 4);
    }
    for (int l = 0; l < 32; ++l)
      for (int i = 0; i < 4; ++i) {
        T& out = operands<S>(w[l]).c[i];
        out = add(out, A[l / 4 + i / 2 * 8], Bt[l % 4 * 2 + i % 2]);
      }
  }, ~0u, &s, pc);
}

static int add_bytes(int c, const void* a, const void* b) {
  for (int x = 0; x < 32; ++x) c += ((const int8_t*)a)[x] * ((const int8_t*)b)[x];
  return c;
}

// Rounds toward zero, as tensor cores do.
static float add_halves(float c, const void* a, const void* b) {
  static const std::vector<double> value = [] {
    std::vector<double> table(1 << 16);
    for (int bits = 0; bits < 1 << 16; ++bits) {
      const int exponent = bits >> 10 & 31, fraction = bits & 1023;
      table[bits] = (bits >> 15 ? -1 : 1) * (exponent == 31 ? NAN : ldexp(fraction + 1024 * !!exponent, exponent + !exponent - 25));
    }
    return table;
  }();
  double sum = c;
  for (int x = 0; x < 16; ++x) sum += value[((const uint16_t*)a)[x]] * value[((const uint16_t*)b)[x]];
  return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, sum) >> 29 << 29);
}

void mma_s8(int* c, const unsigned* a, unsigned b0, unsigned b1) { mma<int, add_bytes>(c, a, b0, b1, CALLER); }
void mma_f16(float* c, const unsigned* a, unsigned b0, unsigned b1) { mma<float, add_halves>(c, a, b0, b1, CALLER); }
}  // namespace emu

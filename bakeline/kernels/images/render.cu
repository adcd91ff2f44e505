// The CUDA forms of render_cpu.py, which describes tasks and ops. OPS is the number of ops, and
// ONLY_RESIZES says that they have no sampler but RESIZE.
// Each task of the table has `blocks` blocks of 256 threads.

enum { NOTHING, WINDOW, AFFINE, HUE, SATURATION, GRAY, REVERSE, ROUND, GAMMA, TO_GRAY, PATCHES };
enum { RESIZE = PATCHES + 1, FILTER, WARP, SHARPEN, TABLE };
enum { UINT8, UINT16, FLOAT32, FLOAT16, BFLOAT16, OVER, SUMS, COUNTS };
constexpr int WORDS = 17, LEVELS = 256, THREADS = 256;

struct Task {
  const void* source;
  long long source_width, item_size;
  void* target;
  long long height, width, image, pitch, plane, opacity;
  const unsigned char* stencil;
  long long source_channels, channels;
};

typedef int Op[WORDS];

__device__ float real(const Op& op, int word) { return __int_as_float(op[word]); }
__device__ float clipped(float value) { return fminf(fmaxf(value, 0.f), 255.f); }
__device__ int level(float value) { return int(clipped(value) + .5f); }

__device__ float centre(const Op& op, int axis, int at) { return (at + .5f) * real(op, 7 + axis); }

__device__ bool is_within(const Op& op, int y, int x) {
  return op[3] <= y && y < op[5] && op[4] <= x && x < op[6];
}

template <typename T>
__device__ const T* table_of(const Op& op) {
  return (const T*)((long long)op[11] << 32 | unsigned(op[10]));
}

__device__ bool is_in_a_patch(const Op& op, int y, int x) {
  const int4* regions = table_of<int4>(op);
#pragma unroll 1
  for (int i = 0; i < op[3]; i++) {
    const int4 region = regions[i];  // top, left, bottom, right
    if (region.x <= y && y < region.z && region.y <= x && x < region.w) return true;
  }
  return false;
}

__device__ float2 warped(const Op& op, int y, int x) {
  return {real(op, 13) * y + real(op, 14) * x + real(op, 15),
          real(op, 10) * y + real(op, 11) * x + real(op, 12)};
}

__device__ void load_ops(Op* ops, const int* words, long long image) {
  for (int i = threadIdx.x; i < OPS * WORDS; i += THREADS)
    ops[i / WORDS][i % WORDS] = words[image * OPS * WORDS + i];
  __syncthreads();
}

__device__ int nearest(const Op& op, int axis, int at) {
  const float exact = at * real(op, 7 + axis);
  return min(int(op[3] ? roundf(exact) : exact), op[1 + axis] - 1);
}

// Moves (y, x) to before ops[first:last]. Returns the op whose fill is there, or -1.
template <bool SAMPLERS = false>
__device__ int trace(const Op* ops, int first, int last, int& y, int& x) {
  for (int k = last - 1; k >= first; k--) {
    const Op& op = ops[k];
    if (op[0] == WINDOW) {
      y = op[3] + op[5] * y, x = op[4] + op[6] * x;
      if (unsigned(y) >= unsigned(op[1]) || unsigned(x) >= unsigned(op[2])) return k;
    } else if (!SAMPLERS && op[0] == PATCHES) {
      if (is_in_a_patch(op, y, x)) return k;
    } else if (SAMPLERS && op[0] == RESIZE) {
      y = nearest(op, 0, y), x = nearest(op, 1, x);
    } else if (SAMPLERS && !ONLY_RESIZES && op[0] == FILTER) {
      y = min(int(centre(op, 0, y)), op[1] - 1), x = min(int(centre(op, 1, x)), op[2] - 1);
    } else if (SAMPLERS && !ONLY_RESIZES && op[0] == WARP && (!op[16] || is_within(op, y, x))) {
      const float2 at = warped(op, y, x);
      y = int(floorf(at.y + .5f)), x = int(floorf(at.x + .5f));
      if (!is_within(op, y, x)) return k;
    }
  }
  return -1;
}

__device__ float of_hue(float sector, float high, float spread) {
  sector -= 6.f * floorf(sector * (1.f / 6));
  return clipped(high - spread * fminf(fmaxf(fminf(sector, 4.f - sector), 0.f), 1.f));
}

__device__ float with_gamma(const Op& op, float value) {
  const float exponent = real(op, 1);  // __powf gives NaN for 0 to the power of 0.
  const float power = exponent == 0 ? 1.f : __powf(fmaxf(value, 0.f) * (1.f / 255), exponent);
  return clipped(255.f * real(op, 2) * power);
}

__device__ float3 recolor(float3 p, const Op* ops, int first, int last) {
  for (int k = first; k < last; k++) {
    const Op& op = ops[k];
    if (op[0] <= WINDOW) continue;
    if (op[0] == AFFINE) {
      p = {p.x * real(op, 1) + real(op, 4), p.y * real(op, 2) + real(op, 5),
           p.z * real(op, 3) + real(op, 6)};
      if (op[7]) p = {clipped(p.x), clipped(p.y), clipped(p.z)};
    } else if (op[0] == HUE || op[0] == SATURATION) {
      const float high = fmaxf(p.x, fmaxf(p.y, p.z)), spread = high - fminf(p.x, fminf(p.y, p.z));
      if (op[0] == HUE) {
        const float rise = high == p.x ? p.y - p.z : high == p.y ? p.z - p.x : p.x - p.y;
        const float base = high == p.x ? 0.f : high == p.y ? 2.f : 4.f;
        const float angle = base + real(op, 1) + (spread > 0 ? rise / spread : 0.f);
        p = {of_hue(angle + 5.f, high, spread), of_hue(angle + 3.f, high, spread),
             of_hue(angle + 1.f, high, spread)};
      } else {
        const float gain = spread > 0 && high > 0 ? fminf(real(op, 1), high / spread) : 0.f;
        p = {clipped(high - (high - p.x) * gain), clipped(high - (high - p.y) * gain),
             clipped(high - (high - p.z) * gain)};
      }
    } else if (op[0] == GRAY) {
      const float gray = .299f * p.x + .587f * p.y + .114f * p.z, gain = real(op, 1);
      p = {clipped(gray + (p.x - gray) * gain), clipped(gray + (p.y - gray) * gain),
           clipped(gray + (p.z - gray) * gain)};
    } else if (op[0] == REVERSE) {
      p = {p.z, p.y, p.x};
    } else if (op[0] == ROUND) {
      p = {floorf(p.x + .5f), floorf(p.y + .5f), floorf(p.z + .5f)};
    } else if (op[0] == GAMMA) {
      p = {with_gamma(op, p.x), with_gamma(op, p.y), with_gamma(op, p.z)};
    } else if (op[0] == TO_GRAY) {
      p.x = p.y = p.z = .2989f * p.x + .587f * p.y + .114f * p.z;
    }
  }
  return p;
}

__device__ float3 fill_of(const Op& op) { return {real(op, 7), real(op, 8), real(op, 9)}; }

__device__ float read(const Task& task, long long at) {
  if (task.item_size == 1) return ((const unsigned char*)task.source)[at];
  if (task.item_size == 2) return ((const unsigned short*)task.source)[at];
  return ((const float*)task.source)[at];
}

__device__ float3 source_pixel(const Task& task, int y, int x) {
  const long long at = y * task.source_width + x;
  if (task.source_channels == 3)
    return {read(task, 3 * at), read(task, 3 * at + 1), read(task, 3 * at + 2)};
  const float gray = read(task, at);
  return {gray, gray, gray};
}

// A pixel after ops[:last], none of which is a sampler.
__device__ float3 pixel(const Task& task, const Op* ops, int last, int y, int x) {
  const int filled = trace(ops, 0, last, y, x);
  const float3 p = filled >= 0 ? fill_of(ops[filled]) : source_pixel(task, y, x);
  return recolor(p, ops, filled + 1, last);
}

__device__ float3 blend(float3 a, float3 b, float share) {
  return {a.x + (b.x - a.x) * share, a.y + (b.y - a.y) * share, a.z + (b.z - a.z) * share};
}

// The input of a sampler, where that is only a crop or a flip of uint8 RGB. Else first is null.
struct View {
  const unsigned char* first = nullptr;
  long long down = 0;
  int right = 0;

  __device__ View(const Task& task, const Op* ops, int sampler) {
    if (sampler < 0 || task.item_size != 1 || task.source_channels != 3) return;
    for (int k = 0; k < sampler; k++) if (ops[k][0] > WINDOW) return;
    int y = 0, x = 0, last_y = ops[sampler][1] - 1, last_x = ops[sampler][2] - 1;
    if (trace(ops, 0, sampler, y, x) >= 0 || trace(ops, 0, sampler, last_y, last_x) >= 0) return;
    first = (const unsigned char*)task.source + 3 * (y * task.source_width + x);
    down = (last_y < y ? -3 : 3) * task.source_width, right = last_x < x ? -3 : 3;
  }

  __device__ float3 pixel(int y, int x) const {
    const unsigned char* at = first + y * down + (long long)x * right;
    return {float(at[0]), float(at[1]), float(at[2])};
  }
};

template <typename Pixel>
__device__ float3 resized(const Op& op, int y, int x, Pixel pixel) {
  const float v = y * real(op, 7), u = x * real(op, 8);
  const int top = min(int(v), op[1] - 1), bottom = min(int(ceilf(v)), op[1] - 1);
  const int left = min(int(u), op[2] - 1), right = min(int(ceilf(u)), op[2] - 1);
  const auto row = [&](int y) { return blend(pixel(y, left), pixel(y, right), u - floorf(u)); };
  return blend(row(top), row(bottom), v - floorf(v));
}

// A FILTER along one axis.
struct Taps {
  int first, stop;
  float middle, width;
  bool is_gaussian;

  __device__ Taps(const Op& op, int axis, int at)
      : middle(centre(op, axis, at)), width(real(op, 9 + axis)), is_gaussian(op[3]) {
    const float reach = is_gaussian ? ceilf(3.f * width) + .25f : width;
    first = max(int(middle - reach + .5f), 0), stop = min(int(middle + reach + .5f), op[1 + axis]);
  }

  __device__ float weight(int tap) const {
    const float away = __fdividef(fabsf(tap + .5f - middle), width);
    return is_gaussian ? __expf(-.5f * away * away) : fmaxf(1.f - away, 0.f);
  }
};

__device__ float3 plus(float3 total, float weight, float3 p) {
  return {total.x + weight * p.x, total.y + weight * p.y, total.z + weight * p.z};
}

template <typename Pixel>
__device__ float3 filtered(const Op& op, int y, int x, Pixel pixel) {
  const Taps down(op, 0, y), across(op, 1, x);
  float3 total = {};
  float weights = 0;
  for (int v = down.first; v < down.stop; v++) {
    const float share = down.weight(v);
    for (int u = across.first; u < across.stop; u++) {
      const float weight = share * across.weight(u);
      total = plus(total, weight, pixel(v, u)), weights += weight;
    }
  }
  return {total.x / weights, total.y / weights, total.z / weights};
}

// A pixel after ops[k], a sampler other than RESIZE and FILTER.
__device__ float3 sampled(const Task& task, const Op* ops, int k, int y, int x) {
  const Op& op = ops[k];
  if (op[0] == WARP && (!op[16] || is_within(op, y, x))) {
    const float2 at = warped(op, y, x);
    const int top = int(floorf(at.y)), left = int(floorf(at.x));
    const auto tap = [&](int v, int u) {
      return is_within(op, v, u) ? pixel(task, ops, k, v, u) : fill_of(op);
    };
    const auto row = [&](int v) { return blend(tap(v, left), tap(v, left + 1), at.x - left); };
    return blend(row(top), row(top + 1), at.y - top);
  }
  const float3 p = pixel(task, ops, k, y, x);
  if (op[0] == TABLE && is_within(op, y, x)) {
    const float* table = table_of<float>(op);
    return {table[level(p.x)], table[LEVELS + level(p.y)], table[2 * LEVELS + level(p.z)]};
  }
  if (op[0] != SHARPEN || y < 1 || y > op[1] - 2 || x < 1 || x > op[2] - 2) return p;
  float3 smooth = plus({}, 4.f, p);
#pragma unroll 1
  for (int i = 0; i < 9; i++) smooth = plus(smooth, 1.f, pixel(task, ops, k, y - 1 + i / 3, x - 1 + i % 3));
  const float3 sharp = blend({smooth.x / 13, smooth.y / 13, smooth.z / 13}, p, real(op, 7));
  return {clipped(sharp.x), clipped(sharp.y), clipped(sharp.z)};
}

__device__ void write(void* target, long long at, float value, int kind) {
  const unsigned bits = __float_as_uint(value);
  if (kind == FLOAT32) ((float*)target)[at] = value;
  else if (kind == UINT8) ((unsigned char*)target)[at] = int(value);
  else if (kind == UINT16) ((unsigned short*)target)[at] = int(value);
  else if (kind == BFLOAT16) ((unsigned short*)target)[at] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  else asm("cvt.rn.f16.f32 %0, %1;" : "=h"(((unsigned short*)target)[at]) : "f"(value));
}

// A thread's pixels, a fixed number apart, without a division for each.
template <typename Visit>
__device__ void for_each_pixel(const Task& task, int blocks, Visit visit) {
  const int width = task.width, first = blockIdx.x % blocks * THREADS + threadIdx.x;
  if (!width) return;
  const int down = blocks * THREADS / width, right = blocks * THREADS % width;
  for (int y = first / width, x = first % width; y < task.height;) {
    visit(y, x, y * task.pitch + x);
    y += down, x += right;
    if (x >= width) y++, x -= width;
  }
}

extern "C" __global__ void images(const Task* table, const int* words, long long blocks,
                                  long long kind, long long) {
  __shared__ Op ops[OPS + 1];
  __shared__ double sums[3][THREADS];
  __shared__ unsigned counts[3][LEVELS];
  const Task task = table[blockIdx.x / int(blocks)];
  if (kind == COUNTS) for (int c = 0; c < 3; c++) counts[c][threadIdx.x] = 0;
  load_ops(ops, words, task.image);
  int sampler = -1;
  for (int k = 0; k < OPS; k++) if (ops[k][0] >= RESIZE) sampler = k;
  const View view(task, ops, sampler);
  const auto viewed = [&](int y, int x) { return view.pixel(y, x); };
  const auto traced = [&](int y, int x) { return pixel(task, ops, sampler, y, x); };
  double total[3] = {};
  for_each_pixel(task, blocks, [&](int y, int x, long long at) {
    float3 p;
    if (sampler < 0) {
      p = pixel(task, ops, OPS, y, x);
    } else {
      const int filled = trace(ops, sampler + 1, OPS, y, x);
      const bool filters = !ONLY_RESIZES && ops[sampler][0] == FILTER;
      if (filled >= 0) p = fill_of(ops[filled]);
      else if (filters && view.first) p = filtered(ops[sampler], y, x, viewed);
      else if (filters) p = filtered(ops[sampler], y, x, traced);
      else if (!ONLY_RESIZES && ops[sampler][0] != RESIZE) p = sampled(task, ops, sampler, y, x);
      else if (view.first) p = resized(ops[sampler], y, x, viewed);
      else p = resized(ops[sampler], y, x, traced);
      p = recolor(p, ops, max(filled, sampler) + 1, OPS);
    }
    if (kind == SUMS) {
      total[0] += p.x, total[1] += p.y, total[2] += p.z;
    } else if (kind == COUNTS) {
      atomicAdd(&counts[0][level(p.x)], 1u);
      atomicAdd(&counts[1][level(p.y)], 1u);
      atomicAdd(&counts[2][level(p.z)], 1u);
    } else if (kind == OVER) {
      if (task.stencil && !task.stencil[at]) return;
      float3& old = ((float3*)task.target)[at];
      const float opacity = __int_as_float(task.opacity);
      old = opacity == 1 ? p : blend(old, p, opacity);
    } else if (task.channels == 1) {
      write(task.target, at, p.x, kind);
    } else {
      const long long first = task.plane ? at : 3 * at, step = task.plane ? task.plane : 1;
      write(task.target, first, p.x, kind);
      write(task.target, first + step, p.y, kind);
      write(task.target, first + 2 * step, p.z, kind);
    }
  });
  if (kind != SUMS && kind != COUNTS) return;
  for (int c = 0; c < 3; c++) sums[c][threadIdx.x] = total[c];
  __syncthreads();
  double* results = (double*)task.target;
  const int row = blockIdx.x % int(blocks) * 3;
  if (kind == COUNTS) {
    for (int c = 0; c < 3; c++) results[(row + c) * LEVELS + threadIdx.x] = counts[c][threadIdx.x];
  } else if (threadIdx.x < 3) {
    double sum = 0;
    for (int i = 0; i < THREADS; i++) sum += sums[threadIdx.x][i];
    results[row + threadIdx.x] = sum;
  }
}

extern "C" __global__ void planes(const Task* table, const int* words, long long blocks,
                                  long long kind, long long fill) {
  __shared__ Op ops[OPS + 1];
  const Task task = table[blockIdx.x / int(blocks)];
  load_ops(ops, words, task.image);
  for_each_pixel(task, blocks, [&](int y, int x, long long at) {
    const bool is_fill = trace<true>(ops, 0, OPS, y, x) >= 0;
    const float value = is_fill ? fill : task.item_size ? read(task, y * task.source_width + x) : 1;
    write(task.target, at, value, kind);
  });
}

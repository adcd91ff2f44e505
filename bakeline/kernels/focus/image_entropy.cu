// Image entropy, log S - sum(a log a) / S with a = |pixel| and S = sum(a), and its gradient.
// The launcher defines REAL (float or double) and PARTS (2 for complex pixels, else 1).
//
// Every sum has a fixed order, so results repeat exactly. Logarithms are to base 2 until the end.

// These mirror image_entropy.py: in each step, each thread of a block loads four 16-byte vectors.
constexpr int BLOCK = 256, LOADS = 4, LANES = 16 / sizeof(REAL);
constexpr int STEP = BLOCK * LOADS * LANES;
constexpr double LN2 = 0.6931471805599453;

struct __align__(16) Vector {
  REAL lanes[LANES];
};

struct __align__(16) Sums {
  double size, weighted;  // of a, and of a log2 a
};

// Where this thread's vector number k starts, in the step that starts at first.
__device__ inline long long place(long long first, int k) {
  return first + (k * BLOCK + (int)threadIdx.x) * LANES;
}

__device__ inline bool can_use_vectors(const REAL* values, long long first, long long count) {
  return (unsigned long long)values % 16 == 0 && first + STEP <= count;
}

// Reads zeros past the end. A thread gets the same values however the image is aligned.
__device__ inline void load(const REAL* __restrict__ values, long long first, long long count,
                            Vector (&vectors)[LOADS]) {
  if (can_use_vectors(values, first, count)) {
#pragma unroll
    for (int k = 0; k < LOADS; ++k) vectors[k] = *(const Vector*)(values + place(first, k));
    return;
  }
#pragma unroll
  for (int k = 0; k < LOADS; ++k) {
#pragma unroll
    for (int j = 0; j < LANES; ++j) {
      vectors[k].lanes[j] = place(first, k) + j < count ? values[place(first, k) + j] : 0;
    }
  }
}

__device__ inline void store(const Vector (&vectors)[LOADS], long long first, long long count,
                             REAL* __restrict__ values) {
  if (can_use_vectors(values, first, count)) {
#pragma unroll
    for (int k = 0; k < LOADS; ++k) {
      float4 bytes;  // The compiler splits a plain assignment of a Vector into four stores.
      memcpy(&bytes, &vectors[k], sizeof bytes);
      __stcs((float4*)(values + place(first, k)), bytes);
    }
    return;
  }
#pragma unroll
  for (int k = 0; k < LOADS; ++k) {
#pragma unroll
    for (int j = 0; j < LANES; ++j) {
      if (place(first, k) + j < count) values[place(first, k) + j] = vectors[k].lanes[j];
    }
  }
}

// Pixels are scaled by a power of two to about 1, which is exact. Their squares then neither
// overflow nor vanish, and the hardware's fast logarithm is at its most accurate.
__device__ inline int exponent_of(float size) {
  return min(max(__float_as_int(size) >> 23, 1), 253) - 127;
}
__device__ inline int exponent_of(double size) {
  return min(max((int)(__double_as_longlong(size) >> 52), 1), 2045) - 1023;
}

template <class Real>
__device__ inline Real power_of_two(int exponent) {
  if constexpr (sizeof(Real) == 4) return __int_as_float((exponent + 127) << 23);
  else return __longlong_as_double((long long)(exponent + 1023) << 52);
}

__device__ inline float fast_log2(float value) { return __log2f(value); }
__device__ inline double fast_log2(double value) { return log2(value); }
__device__ inline float fast_rsqrt(float value) { return rsqrtf(value); }
__device__ inline double fast_rsqrt(double value) { return rsqrt(value); }

__device__ inline REAL scaled_square(const REAL* pixel, REAL scale) {
  const REAL x = pixel[0] * scale, y = pixel[PARTS - 1] * scale;
  return PARTS == 2 ? fma(x, x, y * y) : x * x;
}

// The result is valid in thread 0.
__device__ inline Sums sum_over_block(Sums sums) {
  __shared__ Sums of_warps[BLOCK / 32];
  for (int distance = 16; distance; distance /= 2) {
    sums.size += __shfl_down_sync(~0u, sums.size, distance);
    sums.weighted += __shfl_down_sync(~0u, sums.weighted, distance);
  }
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sums;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < BLOCK / 32; ++warp) {
      sums.size += of_warps[warp].size;
      sums.weighted += of_warps[warp].weighted;
    }
  }
  return sums;
}

// Each image is shared among that many blocks, which take its steps in turn.
extern "C" __global__ void __launch_bounds__(BLOCK)
    sum_blocks(const REAL* __restrict__ images, long long pixels, long long blocks,
               Sums* __restrict__ of_blocks) {
  const long long count = pixels * PARTS, block = blockIdx.x % (unsigned)blocks;
  images += blockIdx.x / (unsigned)blocks * count;
  Sums sums = {0, 0};
  for (long long first = block * STEP; first < count; first += blocks * STEP) {
    Vector vectors[LOADS];
    load(images, first, count, vectors);
    REAL largest = 0;
#pragma unroll
    for (int i = 0; i < LOADS * LANES; ++i) {
      largest = fmax(largest, fabs(vectors[i / LANES].lanes[i % LANES]));
    }
    const int exponent = exponent_of(largest);
    const REAL scale = power_of_two<REAL>(-exponent);

    REAL size = 0, weighted = 0;
#pragma unroll
    for (int i = 0; i < LOADS * LANES; i += PARTS) {
      const REAL square = scaled_square(&vectors[i / LANES].lanes[i % LANES], scale);
      const REAL positive = fmax(square, (REAL)1e-36), a = square * fast_rsqrt(positive);
      size += a;
      weighted = fma(a, fast_log2(positive), weighted);
    }
    const double unscale = power_of_two<double>(exponent);
    sums.size += unscale * size;
    sums.weighted += unscale * (0.5 * weighted + (double)exponent * size);
  }
  sums = sum_over_block(sums);
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = sums;
}

// A block for each image.
extern "C" __global__ void __launch_bounds__(BLOCK)
    finish(const Sums* __restrict__ of_blocks, long long blocks, float* __restrict__ entropies,
           double* __restrict__ statistics) {
  const long long sample = blockIdx.x;
  Sums sums = {0, 0};
  for (int block = threadIdx.x; block < blocks; block += BLOCK) {
    sums.size += of_blocks[sample * blocks + block].size;
    sums.weighted += of_blocks[sample * blocks + block].weighted;
  }
  sums = sum_over_block(sums);
  if (threadIdx.x != 0) return;
  double entropy = LN2 * (log2(sums.size) - sums.weighted / sums.size);
  if (sums.size == 0 || entropy < 0) entropy = 0;  // Not fmax, which would hide NaN.
  entropies[sample] = entropy;
  statistics[2 * sample] = entropy;
  statistics[2 * sample + 1] = sums.size;
}

// gradient = upstream (log S - entropy - log a) / S * pixel / a. A null upstream means 1.
extern "C" __global__ void __launch_bounds__(BLOCK)
    differentiate(const REAL* __restrict__ images, long long pixels, long long blocks,
                  const double* __restrict__ statistics, const float* __restrict__ upstream,
                  REAL* __restrict__ gradient) {
  const long long count = pixels * PARTS;
  const long long sample = blockIdx.x / (unsigned)blocks, block = blockIdx.x % (unsigned)blocks;
  images += sample * count;
  gradient += sample * count;

  // The mean of log2 a is split in two, so that a pixel's exponent cancels against it exactly.
  __shared__ REAL whole, fraction, factor;
  if (threadIdx.x == 0) {
    const double total = statistics[2 * sample + 1];
    const double mean_log = log2(total) - statistics[2 * sample] / LN2;
    whole = rint(mean_log);
    fraction = mean_log - rint(mean_log);
    factor = (upstream ? upstream[sample] : 1) * LN2 / total;
  }
  __syncthreads();

  for (long long first = block * STEP; first < count; first += blocks * STEP) {
    Vector vectors[LOADS];
    load(images, first, count, vectors);
#pragma unroll
    for (int i = 0; i < LOADS * LANES; i += PARTS) {
      REAL* pixel = &vectors[i / LANES].lanes[i % LANES];
      const int exponent = exponent_of(fmax(fabs(pixel[0]), fabs(pixel[PARTS - 1])));
      const REAL scale = power_of_two<REAL>(-exponent), square = scaled_square(pixel, scale);
      const REAL slope = (whole - exponent) + (fraction - fast_log2(square) / 2);
      const REAL length = slope * fast_rsqrt(square);
#pragma unroll
      for (int j = 0; j < PARTS; ++j) {
        pixel[j] = square == 0 ? 0 : pixel[j] * scale * length * factor;
      }
    }
    store(vectors, first, count, gradient);
  }
}

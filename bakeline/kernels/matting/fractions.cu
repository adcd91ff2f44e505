// Scales values to fractions of white, and finds their extremes on the way.

constexpr int BLOCK = 512;  // as in fractions.py

// Unlike fminf and fmaxf, these keep a NaN.
__device__ inline float lower(float a, float b) { return a < b || a != a ? a : b; }
__device__ inline float higher(float a, float b) { return a > b || a != a ? a : b; }

// So many blocks share each row of count values. Each writes the lowest and the highest of its own.
extern "C" __global__ void __launch_bounds__(BLOCK)
    to_fractions(const float* __restrict__ values, long long count, long long blocks, float factor,
                 float* __restrict__ fractions, float2* __restrict__ extremes) {
  __shared__ float lows[BLOCK], highs[BLOCK];
  const int own = threadIdx.x;
  const long long first = blockIdx.x / blocks * count, end = first + count;
  float low = values[first], high = low;
  for (long long i = first + blockIdx.x % blocks * BLOCK + own; i < end; i += blocks * BLOCK) {
    const float value = values[i];
    low = lower(low, value), high = higher(high, value);
    fractions[i] = __saturatef(value * factor);
  }
  lows[own] = low, highs[own] = high;
  for (int half = BLOCK / 2; half; half /= 2) {
    __syncthreads();
    if (own < half) {
      lows[own] = lower(lows[own], lows[own + half]);
      highs[own] = higher(highs[own], highs[own + half]);
    }
  }
  if (own == 0) extremes[blockIdx.x] = make_float2(lows[0], highs[0]);
}

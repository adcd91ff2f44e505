// Scales values to fractions of white, and finds their extremes on the way.

constexpr int BLOCK = 512;  // as in fractions.py

// Unlike fminf and fmaxf, these keep a NaN.
__device__ inline float lower(float a, float b) { return a < b || a != a ? a : b; }
__device__ inline float higher(float a, float b) { return a > b || a != a ? a : b; }

// Each block writes the lowest and the highest of its values.
extern "C" __global__ void __launch_bounds__(BLOCK)
    to_fractions(const float* __restrict__ values, long long count, float factor,
                 float* __restrict__ fractions, float2* __restrict__ extremes) {
  __shared__ float lows[BLOCK], highs[BLOCK];
  const int own = threadIdx.x;
  float low = values[0], high = low;
  for (long long i = blockIdx.x * BLOCK + own; i < count; i += gridDim.x * BLOCK) {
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

// Resamples a batch of volumes, each through its own packed Warp, and changes their intensities.
//
// A thread makes one voxel, and neighbouring threads are neighbours along Z. An in-plane warp keeps
// such columns whole, so reads coalesce as well as writes, whatever the rotation.
//
// Macros: CHANNELS always. BITS, the unsigned type of what is only copied, and IMAGE select the
// resampling kernels. WARPS and RUN select the tone kernels.

struct Tone {
  float centre, gain, offset, noise, low, high, power;
  unsigned long long seed;
};

// The centred sum of a SplitMix64 hash's bytes, scaled to a standard deviation of 1.
__device__ float nearly_normal(unsigned long long seed, unsigned long long index) {
  unsigned long long bits = seed + index * 0x9E3779B97F4A7C15ull;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ull;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBull;
  bits ^= bits >> 31;
  const unsigned long long alternate = 0x00FF00FF00FF00FFull;
  const unsigned long long pairs = (bits & alternate) + ((bits >> 8) & alternate);
  return float(int((pairs * 0x0001000100010001ull) >> 48) - 1020) * 0.004784196f;
}

// tones is [count, CHANNELS], offset to the value's channel.
__device__ float toned(float value, long long index, const Tone* __restrict__ tones, int count) {
  for (int i = 0; i < count; ++i) {
    const Tone& tone = tones[i * CHANNELS];
    value = (value - tone.centre) * tone.gain + tone.offset;
    if (tone.noise != 0) value += tone.noise * nearly_normal(tone.seed, index);
    if (tone.power != 1) value = copysignf(powf(fabsf(value), tone.power), value);
    value = value < tone.low ? tone.low : value > tone.high ? tone.high : value;
  }
  return value;
}

#ifdef BITS

// The class Warps describes the layout.
constexpr int MATRIX_SIZE = 12, FIELD_HEADER = MATRIX_SIZE + 3;

// The indices on either side of a position, clamped, and the second one's weight.
struct Bracket {
  int below, above;
  float weight;
};

__device__ Bracket bracket(float position, int size) {
  const float clamped = position > 0 ? fminf(position, float(size - 1)) : 0.0f;
  const int below = int(clamped);
  const float weight = clamped - float(below);
  return {below, below + (weight > 0), weight};
}

__device__ float blend(float a, float b, float weight) {
  return weight > 0 ? a + (b - a) * weight : a;
}

// Interpolates one channel of an array [X, Y, Z, STEP], whose X and Y steps are given in voxels.
// Most warps land on whole slices, and need only half of the loads.
template <int STEP, typename T, typename Index>
__device__ float interpolate(const T* __restrict__ values, Index x_step, Index y_step, Bracket x,
                             Bracket y, Bracket z) {
  const auto in_slice = [&](int k) {
    const auto at = [&](int i, int j) {
      return float(__ldg(values + (i * x_step + j * y_step + k) * STEP));
    };
    return blend(blend(at(x.below, y.below), at(x.below, y.above), y.weight),
                 blend(at(x.above, y.below), at(x.above, y.above), y.weight), x.weight);
  };
  const float value = in_slice(z.below);
  return z.weight > 0 ? blend(value, in_slice(z.above), z.weight) : value;
}

__device__ float3 product(const float* __restrict__ m, float3 p) {
  return {m[0] * p.x + m[1] * p.y + m[2] * p.z + m[3], m[4] * p.x + m[5] * p.y + m[6] * p.z + m[7],
          m[8] * p.x + m[9] * p.y + m[10] * p.z + m[11]};
}

// One volume of the batch. Its arrays may be windows of larger ones.
struct Source {
  long long nx, ny, nz, warp_start, warp_size;
  struct {
    const void* address;
    long long x_step, y_step;
  } copied, interpolated;
};

// Finds this thread's volume, its voxel there and that voxel's position in the source; false if it
// has none. Each X plane has whole blocks of its own, which keeps the divisions in 32 bits.
__device__ bool locate(const Source* __restrict__ sources, const float* __restrict__ warps,
                       unsigned new_nx, unsigned new_ny, unsigned new_nz, unsigned& sample,
                       long long& voxel, float3& p) {
  const unsigned plane = new_ny * new_nz, blocks = (plane + blockDim.x - 1) / blockDim.x;
  const unsigned slab = blockIdx.x / blocks, within = blockIdx.x % blocks * blockDim.x + threadIdx.x;
  if (within >= plane) return false;
  const unsigned x = slab % new_nx;
  sample = slab / new_nx;
  voxel = (long long)x * plane + within;
  const float* warp = warps + sources[sample].warp_start;
  const long long warp_size = sources[sample].warp_size;
  p = product(warp, {float(x), float(within / new_nz), float(within % new_nz)});
  for (const float* field = warp + MATRIX_SIZE; field < warp + warp_size;) {
    const int ni = field[MATRIX_SIZE], nj = field[MATRIX_SIZE + 1], nk = field[MATRIX_SIZE + 2];
    const float3 g = product(field, p);
    const Bracket i = bracket(g.x, ni), j = bracket(g.y, nj), k = bracket(g.z, nk);
    const float* nodes = field + FIELD_HEADER;
    p.x += interpolate<3>(nodes, nj * nk, nk, i, j, k);
    p.y += interpolate<3>(nodes + 1, nj * nk, nk, i, j, k);
    p.z += interpolate<3>(nodes + 2, nj * nk, nk, i, j, k);
    field = nodes + 3 * ni * nj * nk;
  }
  return true;
}

// The index of the source's nearest voxel in its copied array, or -1 outside.
__device__ long long nearest(float3 p, const Source& source) {
  const float x = p.x + 0.5f, y = p.y + 0.5f, z = p.z + 0.5f;
  const int nx = source.nx, ny = source.ny, nz = source.nz;
  if (!(x >= 0 && x < nx && y >= 0 && y < ny && z >= 0 && z < nz)) return -1;
  return int(x) * source.copied.x_step + int(y) * source.copied.y_step + int(z);
}

// Where a position outside lies in the source, if its faces are mirrors.
__device__ float mirrored(float position, float size) {
  const float shifted = position + 0.5f;
  if (shifted >= 0 && shifted < size) return position;
  const float folded = fmodf(fabsf(shifted), 2 * size);
  return fminf(fminf(folded, 2 * size - folded) - 0.5f, size - 1);
}

__device__ float3 mirrored(float3 p, const Source& source) {
  return {mirrored(p.x, source.nx), mirrored(p.y, source.ny), mirrored(p.z, source.nz)};
}

// fill holds the bits of the value outside the source.
extern "C" __global__ void resample_nearest(const Source* __restrict__ sources,
                                            const float* __restrict__ warps, long long new_nx,
                                            long long new_ny, long long new_nz, long long mirrors,
                                            long long fill, BITS* __restrict__ result) {
  unsigned sample;
  long long voxel;
  float3 p;
  if (!locate(sources, warps, new_nx, new_ny, new_nz, sample, voxel, p)) return;
  if (mirrors) p = mirrored(p, sources[sample]);
  const long long from = nearest(p, sources[sample]);
  const BITS* values = static_cast<const BITS*>(sources[sample].copied.address);
  result += (sample * new_nx * new_ny * new_nz + voxel) * CHANNELS;
  const BITS outside = fill;
  for (int c = 0; c < CHANNELS; ++c) result[c] = from < 0 ? outside : values[from * CHANNELS + c];
}

#ifdef IMAGE

// tones is [batch, tone_rows, CHANNELS], of which the first tone_count rows are applied.
extern "C" __global__ void resample(const Source* __restrict__ sources,
                                    const float* __restrict__ warps, long long new_nx,
                                    long long new_ny, long long new_nz, long long mirrors,
                                    long long fill, const Tone* __restrict__ tones,
                                    long long tone_rows, long long tone_count,
                                    float* __restrict__ new_image, BITS* __restrict__ new_labels) {
  unsigned sample;
  long long voxel;
  float3 p;
  if (!locate(sources, warps, new_nx, new_ny, new_nz, sample, voxel, p)) return;
  const Source& source = sources[sample];
  const long long from = nearest(p, source), to = sample * new_nx * new_ny * new_nz + voxel;
  const BITS* labels = static_cast<const BITS*>(source.copied.address);
  if (new_labels) new_labels[to] = from < 0 ? 0 : __ldg(labels + from);
  if (mirrors) p = mirrored(p, source);
  const Bracket x = bracket(p.x, source.nx), y = bracket(p.y, source.ny);
  const Bracket z = bracket(p.z, source.nz);
  const IMAGE* image = static_cast<const IMAGE*>(source.interpolated.address);
  const long long x_step = source.interpolated.x_step, y_step = source.interpolated.y_step;
  tones += sample * tone_rows * CHANNELS;
  for (int c = 0; c < CHANNELS; ++c) {
    const float value = from < 0 && !mirrors
                            ? __uint_as_float(unsigned(fill))
                            : interpolate<CHANNELS>(image + c, x_step, y_step, x, y, z);
    new_image[to * CHANNELS + c] = toned(value, voxel * CHANNELS + c, tones + c, tone_count);
  }
}

#endif  // IMAGE
#endif  // BITS

#ifdef WARPS

__device__ double warp_sum(double value) {
  for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
  return value;
}

// WARPS warps sum each channel's values and their squares into sums [batch, CHANNELS, WARPS,
// 2]. There are no atomics, so every run adds in the same order. Summing about the first value
// keeps a small variance under a large mean.
extern "C" __global__ void sum_moments(const float* __restrict__ image, long long voxels,
                                       double* __restrict__ sums) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned sample = thread / (32 * WARPS) / CHANNELS, channel = thread / (32 * WARPS) % CHANNELS;
  image += sample * voxels * CHANNELS;
  const double first = image[channel];
  double total = 0, squares = 0;
#pragma unroll 8
  for (long long voxel = thread % (32 * WARPS); voxel < voxels; voxel += 32 * WARPS) {
    const double difference = image[voxel * CHANNELS + channel] - first;
    total += difference;
    squares += difference * difference;
  }
  total = warp_sum(total);
  squares = warp_sum(squares);
  if (thread % 32 == 0) {
    sums[thread / 32 * 2] = total;
    sums[thread / 32 * 2 + 1] = squares;
  }
}

// A block of one warp finishes a channel's sums, and writes the statistics into its tone, if
// that asks for them with a centre of NaN.
extern "C" __global__ void write_statistics(const float* __restrict__ image, long long voxels,
                                            const double* __restrict__ sums, long long standardize,
                                            Tone* tones, long long tone_rows) {
  const unsigned sample = blockIdx.x / CHANNELS, channel = blockIdx.x % CHANNELS;
  image += sample * voxels * CHANNELS;
  sums += (long long)sample * CHANNELS * WARPS * 2;
  double total = 0, squares = 0;
  for (int warp = threadIdx.x; warp < WARPS; warp += 32) {
    total += sums[(channel * WARPS + warp) * 2];
    squares += sums[(channel * WARPS + warp) * 2 + 1];
  }
  const double shift = warp_sum(total) / voxels;
  const double variance = warp_sum(squares) / voxels - shift * shift;
  if (threadIdx.x) return;
  Tone& tone = tones[sample * tone_rows * CHANNELS + channel];
  if (!isnan(tone.centre)) return;
  tone.centre = image[channel] + shift;
  if (!standardize) {
    tone.offset += tone.centre;
  } else if (variance > 0) {
    tone.gain /= sqrt(variance);
  }
}

// A radix select, for the values on either side of a channel's two percentiles, and for its least
// and its greatest.
constexpr int RANKS = 6, DIGITS = 256;

struct Search {
  long long rank;  // among the values whose keys start as this one does
  unsigned long long key;
};

// Keys are in the order of their values.
__device__ unsigned key_of(float value) {
  const unsigned bits = __float_as_uint(value);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

__device__ float value_of(unsigned key) {
  return __uint_as_float(key >> 31 ? key & 0x7FFFFFFFu : ~key);
}

// Adds to counts [batch, CHANNELS, RANKS, DIGITS] the keys' bytes at shift. A block has DIGITS
// threads, and a channel has so many blocks.
extern "C" __global__ void count_digits(const float* __restrict__ image, long long voxels,
                                        long long blocks, long long shift,
                                        const Search* __restrict__ searches,
                                        unsigned long long* counts) {
  __shared__ unsigned own[RANKS][DIGITS];
  const unsigned plane = blockIdx.x / unsigned(blocks), block = blockIdx.x % unsigned(blocks);
  image += plane / CHANNELS * voxels * CHANNELS + plane % CHANNELS;
  unsigned found[RANKS];
  for (int r = 0; r < RANKS; ++r) {
    own[r][threadIdx.x] = 0;
    found[r] = unsigned(searches[plane * RANKS + r].key) >> shift >> 8;
  }
  __syncthreads();
  for (long long voxel = block * DIGITS + threadIdx.x; voxel < voxels; voxel += blocks * DIGITS) {
    const unsigned key = key_of(image[voxel * CHANNELS]) >> shift;
    for (int r = 0; r < RANKS; ++r) {
      if (key >> 8 == found[r]) atomicAdd(&own[r][key % DIGITS], 1u);
    }
  }
  __syncthreads();
  for (int r = 0; r < RANKS; ++r) {
    const unsigned long long count = own[r][threadIdx.x];
    if (count) atomicAdd(counts + (plane * RANKS + r) * DIGITS + threadIdx.x, count);
  }
}

extern "C" __global__ void choose_digits(long long size, long long shift,
                                         const long long* __restrict__ counts, Search* searches) {
  const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= size) return;
  counts += index * DIGITS;
  long long rank = searches[index].rank;
  unsigned digit = 0;
  while (digit < DIGITS - 1 && rank >= counts[digit]) rank -= counts[digit++];
  searches[index] = {rank, searches[index].key | digit << shift};
}

// Like write_statistics. fractions tell where each percentile lies between its two values.
extern "C" __global__ void write_percentiles(long long planes, const Search* __restrict__ searches,
                                             const double* __restrict__ fractions, Tone* tones,
                                             long long tone_rows) {
  const unsigned plane = blockIdx.x * blockDim.x + threadIdx.x;
  if (plane >= planes) return;
  Tone& tone = tones[plane / CHANNELS * tone_rows * CHANNELS + plane % CHANNELS];
  if (!isnan(tone.centre)) return;
  double ends[2];
  for (int i = 0; i < 2; ++i) {
    const Search* pair = searches + plane * RANKS + 2 * i;
    const double below = value_of(pair[0].key), above = value_of(pair[1].key);
    ends[i] = below + (above - below) * fractions[i];
  }
  tone.centre = ends[0];
  const Search* extremes = searches + plane * RANKS + 4;
  const double span = double(value_of(extremes[1].key)) - value_of(extremes[0].key);
  const double width = ends[1] > ends[0] ? ends[1] - ends[0] : span;
  if (width > 0) tone.gain /= width;
}

// Each volume, of size values, has whole blocks of its own. A thread changes RUN values.
extern "C" __global__ void adjust(float* __restrict__ image, long long size, long long blocks,
                                  const Tone* __restrict__ tones, long long tone_rows,
                                  long long tone_count) {
  const unsigned sample = blockIdx.x / unsigned(blocks), block = blockIdx.x % unsigned(blocks);
  image += sample * size;
  tones += sample * tone_rows * CHANNELS;
  const long long first = (long long)block * blockDim.x * RUN + threadIdx.x;
  float values[RUN];
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    const long long index = first + i * blockDim.x;
    if (index < size) values[i] = image[index];
  }
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    const long long index = first + i * blockDim.x;
    if (index < size) image[index] = toned(values[i], index, tones + index % CHANNELS, tone_count);
  }
}

#endif  // WARPS

// Turns each voxel's nearest point into baked coordinates, plain or smoothed over 3 x 3 x 3 voxels.
// The launcher defines SMOOTHING, and RUN: how many voxels along X each thread writes.

enum Smoothing { NONE, WINDOW, INSTANCE };

constexpr int NOTHING = -1;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr int STRIP = 30;  // Mirrors fill.py. The other two lanes of a warp only supply neighbours.

// A point is x, y, z and, in the bits of w, the index of its skeleton.
__device__ float4 point_at(const float4* points, int index) {
  return index == NOTHING ? make_float4(0, 0, 0, __int_as_float(NOTHING)) : __ldg(points + index);
}

__device__ int skeleton_of(float4 point) { return __float_as_int(point.w); }

__device__ void write(float4 value, float* out, long long channel_step) {
  out[0] = value.x, out[channel_step] = value.y, out[2 * channel_step] = value.z;
}

extern "C" __global__ void fill(const int* __restrict__ nearest, const float4* __restrict__ points,
                                long long batch, long long nx, long long ny, long long nz,
                                float* __restrict__ baked, long long channel_step,
                                long long voxel_step) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long plane = ny * nz, runs = (nx + RUN - 1) / RUN;
  const long long slab = thread / plane, in_plane = thread % plane, sample = slab / runs;
  if (sample >= batch) return;
  const int x = slab % runs * RUN, planes_left = nx - x;
  nearest += (sample * nx + x) * plane + in_plane;
  baked += 3 * sample * nx * plane + (x * plane + in_plane) * voxel_step;

  float4 values[RUN];
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    values[i] = point_at(points, i < planes_left ? nearest[i * plane] : NOTHING);
  }
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    if (i < planes_left) write(values[i], baked + i * plane * voxel_step, channel_step);
  }
}

struct Mean {
  int skeleton;
  float3 sum = {0, 0, 0};
  unsigned counts = 0;  // WINDOW has a byte for each coordinate, and its caller adds to them.

  __device__ void add(float4 point) {
    if (SMOOTHING == INSTANCE && skeleton_of(point) != skeleton) return;
    sum.x += point.x, sum.y += point.y, sum.z += point.z;
    counts += SMOOTHING == INSTANCE;
  }

  // Division takes a slow path for a sum of 0, which all of the background has.
  __device__ float divide(float total, int axis) const {
    const unsigned count = SMOOTHING == INSTANCE ? counts : counts >> 8 * axis & 255;
    const float mean = (total == 0 ? 1 : total) / max(count, 1u);
    return total == 0 ? 0 : mean;
  }

  __device__ float4 value() const {
    return {divide(sum.x, 0), divide(sum.y, 1), divide(sum.z, 2), 0};
  }
};

template <typename Value>
__device__ Value beside(Value value, int step) {
  return step < 0 ? __shfl_up_sync(ALL_LANES, value, 1) : __shfl_down_sync(ALL_LANES, value, 1);
}

__device__ float4 beside(float4 point, int step) {
  return {beside(point.x, step), beside(point.y, step), beside(point.z, step),
          SMOOTHING == INSTANCE ? beside(point.w, step) : 0};
}

// A warp takes a strip of a plane whose rows each end in one empty cell, so the neighbours along Z
// are always the next lanes. It walks along X and adds to three means at a time.
extern "C" __global__ void smooth(const int* __restrict__ nearest, const float4* __restrict__ points,
                                  long long batch, long long nx, long long ny, long long nz,
                                  float* __restrict__ baked, long long channel_step,
                                  long long voxel_step) {
  const unsigned warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  const unsigned strips = (ny * (nz + 1) + STRIP - 1) / STRIP, runs = (nx + RUN - 1) / RUN;
  const unsigned slab = warp / strips, sample = slab / runs;
  if (sample >= batch) return;
  const long long plane = ny * nz, cell = (long long)(warp % strips) * STRIP + lane + nz;
  const int x = slab % runs * RUN, y = cell / (nz + 1) - 1, z = cell - (y + 1) * (nz + 1);
  const int planes_left = nx - x;
  const bool is_voxel = z < nz && y < ny, writes = is_voxel && lane >= 1 && lane <= STRIP;
  const bool has_row[3] = {is_voxel && y > 0, is_voxel, is_voxel && y + 1 < ny};
  nearest += (sample * nx + x) * plane + y * nz + z;
  baked += 3 * nx * plane * sample + (x * plane + y * nz + z) * voxel_step;

  const auto look_up = [&](int i, int j) {
    const bool exists = has_row[j] && x + i >= 0 && i < planes_left;
    return point_at(points, exists ? nearest[i * plane + (j - 1) * nz] : NOTHING);
  };

  Mean means[3] = {};  // Of the planes i - 1 to i + 1.
  float4 next = look_up(-1, 1);
#pragma unroll
  for (int i = -1; i <= RUN; ++i) {
    if (i > planes_left) break;
    const float4 rows[3] = {look_up(i, 0), next, look_up(i, 2)};
    if (i < RUN) next = look_up(i + 1, 1);
    means[0] = means[1], means[1] = means[2], means[2] = {skeleton_of(next)};

    const int all = skeleton_of(rows[0]) & skeleton_of(rows[1]) & skeleton_of(rows[2]);
    if (__any_sync(ALL_LANES, all != NOTHING)) {
      unsigned positive = 0;
#pragma unroll
      for (const float4& own : rows) {
        const float4 before = beside(own, -1), after = beside(own, 1);
#pragma unroll
        for (Mean& mean : means) mean.add(before), mean.add(own), mean.add(after);
        positive += (own.x > 0) + ((own.y > 0) << 8) + ((own.z > 0) << 16);
      }
      if (SMOOTHING == WINDOW) {
        positive += beside(positive, -1) + beside(positive, 1);
#pragma unroll
        for (Mean& mean : means) mean.counts += positive;
      }
    }
    if (i >= 1 && writes) write(means[0].value(), baked + (i - 1) * plane * voxel_step, channel_step);
  }
}

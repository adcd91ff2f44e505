// Turns each voxel's nearest point into baked coordinates, smoothed over 3 x 3 x 3 voxels.
// The launcher defines SMOOTHING, and RUN: how many voxels along X each thread writes.

enum Smoothing { NONE, WINDOW, INSTANCE };

constexpr int NOTHING = -1;

// A point is x, y, z and, in the bits of w, the index of its skeleton.
__device__ float4 point_at(const float4* points, int index) {
  return index == NOTHING ? make_float4(0, 0, 0, __int_as_float(NOTHING)) : __ldg(points + index);
}

__device__ int skeleton_of(float4 point) { return __float_as_int(point.w); }

struct Mean {
  float3 sum = {0, 0, 0}, count = {0, 0, 0};

  __device__ void add(float4 point, float4 centre) {
    if (SMOOTHING == WINDOW) {
      sum.x += point.x, sum.y += point.y, sum.z += point.z;
      count.x += point.x > 0, count.y += point.y > 0, count.z += point.z > 0;
    } else if (skeleton_of(point) == skeleton_of(centre)) {
      sum.x += point.x, sum.y += point.y, sum.z += point.z;
      count.z = count.y = ++count.x;
    }
  }

  // Division takes a slow path for a sum of 0, which all of the background has.
  __device__ static float divide(float sum, float count) {
    return sum == 0 ? 0 : sum / fmaxf(count, 1);
  }

  __device__ float4 value() const {
    return {divide(sum.x, count.x), divide(sum.y, count.y), divide(sum.z, count.z), 0};
  }
};

extern "C" __global__ void fill(const int* __restrict__ nearest, const float4* __restrict__ points,
                                long long batch, long long nx, long long ny, long long nz,
                                float* __restrict__ baked, long long channel_step,
                                long long voxel_step) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long plane = ny * nz, runs = (nx + RUN - 1) / RUN;
  const long long slab = thread / plane, in_plane = thread % plane, sample = slab / runs;
  if (sample >= batch) return;
  const int x = slab % runs * RUN, planes_left = nx - x;
  const int* own = nearest + (sample * nx + x) * plane + in_plane;

  float4 values[RUN];
  bool any_foreground = false;
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    values[i] = point_at(points, i < planes_left ? own[i * plane] : NOTHING);
    any_foreground |= skeleton_of(values[i]) != NOTHING;
  }

  if (SMOOTHING == WINDOW || (SMOOTHING == INSTANCE && any_foreground)) {
    const int y = in_plane / nz, z = in_plane % nz;
    const bool has_y[3] = {y > 0, true, y + 1 < ny}, has_z[3] = {z > 0, true, z + 1 < nz};
    Mean means[RUN];
#pragma unroll
    for (int i = -1; i <= RUN; ++i) {
      if (x + i < 0 || i >= planes_left) continue;
#pragma unroll
      for (int j = 0; j < 3; ++j) {
        const int* row = own + i * plane + (j - 1) * nz;
#pragma unroll
        for (int k = 0; k < 3; ++k) {
          const float4 point = point_at(points, has_y[j] && has_z[k] ? row[k - 1] : NOTHING);
#pragma unroll
          for (int m = 0; m < RUN; ++m) {
            if (i - 1 <= m && m <= i + 1) means[m].add(point, values[m]);
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < RUN; ++i) values[i] = means[i].value();
  }

#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    if (i >= planes_left) break;
    float* out = baked + 3 * sample * nx * plane + ((x + i) * plane + in_plane) * voxel_step;
    out[0] = values[i].x;
    out[channel_step] = values[i].y;
    out[2 * channel_step] = values[i].z;
  }
}

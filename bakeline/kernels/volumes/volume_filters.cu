// Blurs a batch of volumes along one axis, and blanks slices. A thread makes one value.

// image is [batch, outer, size, inner], and weights [batch, 2 * radius + 1]. Edges are mirrors.
extern "C" __global__ void blur_axis(const float* __restrict__ image, long long count,
                                     long long outer, long long size, long long inner,
                                     const float* __restrict__ weights, long long radius,
                                     float* __restrict__ result) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const long long row = index / inner;
  const int n = size, at = row % size;
  weights += row / size / outer * (2 * radius + 1) + radius;
  float total = 0;
  for (int step = -radius; step <= radius; ++step) {
    int other = at + step;
    while (other < 0 || other >= n) other = other < 0 ? -1 - other : 2 * n - 1 - other;
    if (weights[step] != 0) total += weights[step] * image[index + (other - at) * inner];
  }
  result[index] = total;
}

// image is [batch, columns, slices, channels], and values [batch, slices]. NaN keeps a slice.
extern "C" __global__ void blank_slices(float* __restrict__ image, long long count,
                                        long long columns, long long slices, long long channels,
                                        const float* __restrict__ values) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count) return;
  const long long voxel = index / channels;
  const float value = values[voxel / slices / columns * slices + voxel % slices];
  if (!isnan(value)) image[index] = value;
}

extern "C" __global__ void find_not_finite(const float* __restrict__ image, long long count,
                                           unsigned* found) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count && !isfinite(image[index])) *found = 1;
}

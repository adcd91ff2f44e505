// Each value becomes its window's sum over the window's count of positive values.
// The launcher defines REACH: how far the window extends on each side of its centre.

extern "C" __global__ void average(const float* __restrict__ volumes, long long count, long long nx,
                                   long long ny, long long nz, float* __restrict__ means) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= count * nx * ny * nz) return;
  const long long z = index % nz, y = index / nz % ny, x = index / nz / ny % nx;

  float total = 0;
  int positive = 0;
  for (int i = -REACH; i <= REACH; ++i) {
    if (x + i < 0 || x + i >= nx) continue;
    for (int j = -REACH; j <= REACH; ++j) {
      if (y + j < 0 || y + j >= ny) continue;
      const float* row = volumes + index + (i * ny + j) * nz;
      for (int k = -REACH; k <= REACH; ++k) {
        if (z + k < 0 || z + k >= nz) continue;
        total += row[k];
        positive += row[k] > 0;
      }
    }
  }
  means[index] = total / max(positive, 1);
}

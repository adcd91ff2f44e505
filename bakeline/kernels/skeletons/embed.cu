// Gives each voxel the label that its embedding points at.
// The launcher defines LABEL and REAL, the types of the labels and of the embedding.

// Rounds half to even, and clamps. fmax turns NaN into 0.
__device__ long long index_on_axis(REAL coordinate, long long size) {
  return min((long long)rint(fmin(fmax(coordinate, REAL(0)), REAL(1e18))), size - 1);
}

extern "C" __global__ void look_up(const LABEL* __restrict__ labels,
                                   const REAL* __restrict__ vectors, long long batch, long long nx,
                                   long long ny, long long nz, long long voxels,
                                   LABEL* __restrict__ found, int* saw_nan) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long sample = index / voxels;
  if (sample >= batch) return;
  const REAL* vector = vectors + index + 2 * sample * voxels;
  const REAL x = vector[0], y = vector[voxels], z = vector[2 * voxels];
  if (isnan(x) || isnan(y) || isnan(z)) *saw_nan = 1;
  const long long row = (sample * nx + index_on_axis(x, nx)) * ny + index_on_axis(y, ny);
  found[index] = labels[row * nz + index_on_axis(z, nz)];
}

// Draws skeletons as a mask, in two passes.
//
// A disk lies across the volume's fastest axis, so drawing it in place would take a memory
// transaction for every voxel. It is drawn into bits [B, Z, ceil(Y / 32), X] instead, where a row
// is a word or two and neighbouring rows are adjacent. The bits are then written out as floats.

constexpr float MAX_COORDINATE = 1e9f;

// floor(coordinate + 0.5), without the rounding of that sum.
__device__ int nearest_voxel(float coordinate) {
  const float below = floorf(coordinate);
  return int(below) + (coordinate - below >= 0.5f);
}

// A warp draws one point, a lane to each row of its three disks.
extern "C" __global__ void stamp_disks(const float* __restrict__ points,
                                       const bool* __restrict__ real, long long batch,
                                       long long count, long long point_step, long long nx,
                                       long long ny, long long nz, long long radius,
                                       long long flank_radius, unsigned* bits,
                                       unsigned* bad_point) {
  const long long index = (long long)blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (index >= batch * count || (real && !real[index])) return;
  const float* point = points + index * point_step;
  if (!(fabsf(point[0]) <= MAX_COORDINATE && fabsf(point[1]) <= MAX_COORDINATE &&
        fabsf(point[2]) <= MAX_COORDINATE)) {
    if (bad_point) *bad_point = 1;
    return;
  }
  const int x = nearest_voxel(point[0]), y = nearest_voxel(point[1]), z = nearest_voxel(point[2]);
  const long long sample = index / count, words_y = (ny + 31) / 32;

  const int own_rows = 2 * radius + 1, flank_rows = 2 * flank_radius + 1;
  for (int i = threadIdx.x % 32; i < own_rows + 2 * flank_rows; i += 32) {
    const int dz = i < own_rows ? 0 : i < own_rows + flank_rows ? -1 : 1;
    const int r = dz ? flank_radius : radius;
    const int dx = i - r - (dz ? own_rows : 0) - (dz > 0 ? flank_rows : 0);
    if (x + dx < 0 || x + dx >= nx || z + dz < 0 || z + dz >= nz) continue;

    const int half = sqrtf(r * r - dx * dx);
    const int first = max(y - half, 0), last = min(y + half, int(ny) - 1);
    if (first > last) continue;
    unsigned* row = bits + (sample * nz + z + dz) * words_y * nx + x + dx;
    for (int word = first / 32; word <= last / 32; ++word) {
      const int from = max(first - 32 * word, 0), to = min(last - 32 * word, 31);
      atomicOr(row + word * nx, (~0u << from) & (~0u >> (31 - to)));
    }
  }
}

// A thread writes the 32 voxels of one word. Neighbouring threads are neighbours along Z.
extern "C" __global__ void expand_bits(const unsigned* __restrict__ bits, long long batch,
                                       long long nx, long long ny, long long nz,
                                       float* __restrict__ mask) {
  const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long words_y = (ny + 31) / 32;
  const long long z = thread % nz, word = thread / nz % words_y, plane = thread / nz / words_y;
  const long long x = plane % nx, sample = plane / nx;
  if (sample >= batch) return;
  const unsigned row = bits[((sample * nz + z) * words_y + word) * nx + x];
  float* out = mask + (plane * ny + 32 * word) * nz + z;
  const int count = min(32ll, ny - 32 * word);
  for (int i = 0; i < count; ++i) out[i * nz] = row >> i & 1 ? 1.0f : 0.0f;
}

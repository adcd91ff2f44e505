// Draws skeletons as a mask in which no two instances touch. BITS is the labels' unsigned type.
//
// claims [B, X, Y, Z] holds each voxel's rank in its top two bits: 1 on a disk, and 2 on the skeleton
// itself. The other bits are the row of the point that claims it.

constexpr float MAX_COORDINATE = 1e9f;
constexpr unsigned ROW_BITS = 30, ROWS = (1u << ROW_BITS) - 1;

// A warp takes one point. reaches is [B, 3]: how far a point's box extends on either side.
extern "C" __global__ void claim_disks(const float* __restrict__ points,
                                       const BITS* __restrict__ ids,
                                       const float* __restrict__ reaches,
                                       const BITS* __restrict__ labels, long long batch,
                                       long long count, long long nx, long long ny, long long nz,
                                       long long radius, long long flank_radius, long long shift,
                                       unsigned* claims, unsigned* bad_point) {
  const long long index = (long long)blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (index >= batch * count || ids[index] == 0) return;
  const long long sample = index / count, sizes[3] = {nx, ny, nz};
  const unsigned row = index % count;
  long long low[3], high[3], first[3], length[3];
  for (int axis = 0; axis < 3; ++axis) {
    const double at = points[3 * index + axis] + float(shift), reach = reaches[3 * sample + axis];
    if (!(fabs(at) <= MAX_COORDINATE)) {
      *bad_point = 1;
      return;
    }
    const long long margin = axis == 2 ? 1 : max(radius, flank_radius);
    low[axis] = floor(at - reach + 0.5);
    high[axis] = floor(at + reach + 0.5);
    first[axis] = max(low[axis] - margin, 0ll);
    length[axis] = max(min(high[axis] + margin + 1, sizes[axis]) - first[axis], 0ll);
  }
  const int height = length[1], depth = length[2], voxels = length[0] * height * depth;
  for (int i = threadIdx.x % 32; i < voxels; i += 32) {
    const long long x = first[0] + i / depth / height, y = first[1] + i / depth % height;
    const long long z = first[2] + i % depth, voxel = ((sample * nx + x) * ny + y) * nz + z;
    const long long dx = max(max(low[0] - x, x - high[0]), 0ll);
    const long long dy = max(max(low[1] - y, y - high[1]), 0ll);
    const bool is_flank = z < low[2] || z > high[2];
    const long long r = is_flank ? flank_radius : radius;
    if (dx * dx + dy * dy > r * r) continue;
    const unsigned rank = dx || dy || is_flank ? 1 : 2;
    if (labels[voxel] == ids[index] || (rank == 2 && labels[voxel] == 0)) {
      atomicMax(claims + voxel, rank << ROW_BITS | row);
    }
  }
}

// A thread takes one voxel of the mask, around which the claims have a margin.
extern "C" __global__ void keep_apart(const BITS* __restrict__ ids, long long count,
                                      const unsigned* __restrict__ claims, long long batch,
                                      long long nx, long long ny, long long nz, long long margin,
                                      float* __restrict__ mask) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long mx = nx - 2 * margin, my = ny - 2 * margin, mz = nz - 2 * margin;
  const long long column = index / mz, plane = column / my, sample = plane / mx;
  if (sample >= batch) return;
  const long long x = plane % mx + margin, y = column % my + margin, z = index % mz + margin;
  const unsigned claim = claims[((sample * nx + x) * ny + y) * nz + z], rank = claim >> ROW_BITS;
  ids += sample * count;
  bool stays = rank != 0;
  for (int n = 0; n < 27 && stays; ++n) {
    const long long i = x + n / 9 - 1, j = y + n / 3 % 3 - 1, k = z + n % 3 - 1;
    if (i < 0 || i >= nx || j < 0 || j >= ny || k < 0 || k >= nz) continue;
    const unsigned other = claims[((sample * nx + i) * ny + j) * nz + k];
    if (other >> ROW_BITS < rank || ids[other & ROWS] == ids[claim & ROWS]) continue;
    stays = other >> ROW_BITS == rank && ids[claim & ROWS] < ids[other & ROWS];
  }
  mask[index] = stays;
}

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
  const unsigned height = length[1], columns = length[2] ? length[0] * height : 0;
  const BITS id = ids[index];
  for (unsigned i = threadIdx.x % 32; i < columns; i += 32) {
    const long long x = first[0] + i / height, y = first[1] + i % height;
    const long long dx = max(max(low[0] - x, x - high[0]), 0ll);
    const long long dy = max(max(low[1] - y, y - high[1]), 0ll), square = dx * dx + dy * dy;
    const bool is_on_disk = square <= radius * radius;
    const bool is_on_flank = square <= flank_radius * flank_radius;
    const long long column = ((sample * nx + x) * ny + y) * nz;
    for (long long z = first[2]; z < first[2] + length[2]; ++z) {
      const bool is_flank = z < low[2] || z > high[2];
      if (!(is_flank ? is_on_flank : is_on_disk)) continue;
      const unsigned rank = square || is_flank ? 1 : 2;
      const BITS label = labels[column + z];
      if (label == id || (rank == 2 && label == 0)) {
        atomicMax(claims + column + z, rank << ROW_BITS | row);
      }
    }
  }
}

// A thread takes one voxel of the mask, around which the claims have a margin. Each plane of Y and Z
// has so many blocks.
extern "C" __global__ void keep_apart(const BITS* __restrict__ ids, long long count,
                                      const unsigned* __restrict__ claims, long long blocks,
                                      long long nx, long long ny, long long nz, long long margin,
                                      float* __restrict__ mask) {
  const unsigned mx = nx - 2 * margin, my = ny - 2 * margin, mz = nz - 2 * margin;
  const unsigned plane = blockIdx.x / unsigned(blocks), sample = plane / mx;
  const unsigned at = blockIdx.x % unsigned(blocks) * blockDim.x + threadIdx.x;
  if (at >= my * mz) return;
  const int x = plane % mx + margin, y = at / mz + margin, z = at % mz + margin;
  const unsigned* own = claims + ((sample * nx + x) * ny + y) * nz + z;
  const unsigned claim = *own, rank = claim >> ROW_BITS;
  bool stays = rank != 0;
  if (stays) {
    ids += sample * count;
    const BITS id = ids[claim & ROWS];
    const int width = nx, height = ny, depth = nz;
    const long long area = ny * nz;
#pragma unroll
    for (int n = 0; n < 27; ++n) {
      const int i = n / 9 - 1, j = n / 3 % 3 - 1, k = n % 3 - 1;
      const bool is_inside = unsigned(x + i) < width && unsigned(y + j) < height &&
                             unsigned(z + k) < depth;
      const unsigned other = is_inside ? own[i * area + j * depth + k] : 0;
      if (other >> ROW_BITS < rank || other == claim) continue;
      const BITS theirs = ids[other & ROWS];
      stays &= theirs == id || (other >> ROW_BITS == rank && id < theirs);
    }
  }
  mask[(long long)plane * my * mz + at] = stays;
}

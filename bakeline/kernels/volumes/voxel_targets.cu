// Training targets that come from comparing a voxel's label with its neighbours'.
//
// Labels are [batch, nx, ny, nz] of the unsigned type BITS, and a thread takes one voxel. valid is
// like them, or null if all voxels are valid.

struct Voxel {
  long long index, sample, within;
  int x, y, z;
};

struct Grid {
  long long batch, nx, ny, nz;

  __device__ long long voxels() const { return nx * ny * nz; }

  // False for a thread past the end.
  __device__ bool locate(Voxel& v) const {
    v.index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    v.sample = v.index / voxels();
    v.within = v.index - v.sample * voxels();
    const long long column = v.within / nz;
    v.x = column / ny;
    v.y = column - v.x * ny;
    v.z = v.within - column * nz;
    return v.sample < batch;
  }

  // The index of a valid voxel at an offset, or -1.
  __device__ long long neighbour(const Voxel& v, long long dx, long long dy, long long dz,
                                 const unsigned char* __restrict__ valid) const {
    const long long x = v.x + dx, y = v.y + dy, z = v.z + dz;
    if (x < 0 || x >= nx || y < 0 || y >= ny || z < 0 || z >= nz) return -1;
    const long long other = v.index + (dx * ny + dy) * nz + dz;
    return !valid || valid[other] ? other : -1;
  }

  // Where a channel's value lies.
  __device__ long long place(const Voxel& v, long long channel, long long channels,
                             bool channels_first) const {
    return channels_first ? (v.sample * channels + channel) * voxels() + v.within
                          : v.index * channels + channel;
  }
};

#define GRID long long batch, long long nx, long long ny, long long nz
#define LOCATE                         \
  const Grid grid{batch, nx, ny, nz}; \
  Voxel v;                             \
  if (!grid.locate(v)) return

// offsets is [count, 3]. known may be null.
extern "C" __global__ void affinities(GRID, const BITS* __restrict__ labels,
                                      const unsigned char* __restrict__ valid,
                                      const long long* __restrict__ offsets, long long count,
                                      long long channels_first, float* __restrict__ result,
                                      unsigned char* __restrict__ known) {
  LOCATE;
  const BITS label = labels[v.index];
  const bool is_valid = !valid || valid[v.index];
  for (int k = 0; k < count; ++k, offsets += 3) {
    const long long other = grid.neighbour(v, offsets[0], offsets[1], offsets[2], valid);
    const long long to = grid.place(v, k, count, channels_first);
    const bool is_known = is_valid && other >= 0;
    result[to] = is_known && label != 0 && labels[other] == label;
    if (known) known[to] = is_known;
  }
}

extern "C" __global__ void boundaries(GRID, const BITS* __restrict__ labels,
                                      const unsigned char* __restrict__ valid,
                                      float* __restrict__ result) {
  LOCATE;
  bool differs = false;
  for (int face = 0; face < 6; ++face) {
    const int axis = face / 2, step = face % 2 * 2 - 1;
    const long long other =
        grid.neighbour(v, step * (axis == 0), step * (axis == 1), step * (axis == 2), valid);
    differs |= other >= 0 && labels[other] != labels[v.index];
  }
  result[v.index] = differs && (!valid || valid[v.index]);
}

// result has count channels. A valid label beyond them sets too_high.
extern "C" __global__ void one_hot(GRID, const BITS* __restrict__ labels,
                                   const unsigned char* __restrict__ valid, long long count,
                                   long long channels_first, float* __restrict__ result,
                                   unsigned* too_high) {
  LOCATE;
  const unsigned long long label = labels[v.index];
  const bool is_valid = !valid || valid[v.index];
  if (is_valid && label >= count) *too_high = 1;
  for (int k = 0; k < count; ++k) {
    result[grid.place(v, k, count, channels_first)] = is_valid && label == k;
  }
}

// One axis of a separable distance transform. settings [batch, 4] holds the voxel's sides and the
// greatest distance. before holds squares, and is null for Z. The result does too, but for X.
//
// A voxel that is not valid stands for the nearest one that is. Its label is in owners, and the
// square of the way to it in gaps. Only such voxels use those arrays.
extern "C" __global__ void spread_distance(GRID, const BITS* __restrict__ labels,
                                           const unsigned char* __restrict__ valid,
                                           const float* __restrict__ settings, long long axis,
                                           const float* __restrict__ before,
                                           const BITS* __restrict__ owners_before,
                                           const float* __restrict__ gaps_before,
                                           float* __restrict__ result, BITS* __restrict__ owners,
                                           float* __restrict__ gaps) {
  LOCATE;
  const float side = settings[4 * v.sample + axis], most = settings[4 * v.sample + 3];
  const int at = axis == 0 ? v.x : axis == 1 ? v.y : v.z;
  const int size = axis == 0 ? nx : axis == 1 ? ny : nz;
  const long long stride = axis == 0 ? ny * nz : axis == 1 ? nz : 1;
  const float far = most * most;
  const bool is_valid = !valid || valid[v.index];
  BITS label = is_valid ? labels[v.index] : before ? owners_before[v.index] : 0;
  float gap = is_valid ? 0.0f : before ? gaps_before[v.index] : far;
  float least = (is_valid ? label == 0 : axis == 0) ? 0.0f : before ? before[v.index] : far;
  for (int direction = -1; direction <= 1; direction += 2) {
    for (int step = direction; at + step >= 0 && at + step < size; step += direction) {
      const float square = (step * side) * (step * side);
      if (square >= least) break;
      const long long other = v.index + step * stride;
      const bool is_known = !valid || valid[other];
      if (!is_known && !before) continue;
      const BITS theirs = is_known ? labels[other] : owners_before[other];
      const float near = is_known ? square : square + gaps_before[other];
      const float beyond = before ? square + before[other] : far;
      if (theirs == label) {
        least = fminf(least, beyond);
      } else if (near < gap) {
        least = fminf(gap, beyond);
        label = theirs;
      } else {
        least = fminf(least, near);
      }
      gap = fminf(gap, near);
    }
  }
  result[v.index] = axis == 0 ? sqrtf(least) : least;
  if (!is_valid) {
    owners[v.index] = label;
    gaps[v.index] = gap;
  }
}

// baked has 3 channels, and a margin around the labels. Either result may be null.
extern "C" __global__ void finish_bake(GRID, const BITS* __restrict__ labels,
                                       const float* __restrict__ baked, long long margin,
                                       long long channels_first, float* __restrict__ positions,
                                       float* __restrict__ offsets) {
  LOCATE;
  const Grid wide{batch, nx + 2 * margin, ny + 2 * margin, nz + 2 * margin};
  Voxel w = v;
  w.within = ((v.x + margin) * wide.ny + v.y + margin) * wide.nz + v.z + margin;
  w.index = v.sample * wide.voxels() + w.within;
  const bool is_instance = labels[v.index] != 0;
  for (int c = 0; c < 3; ++c) {
    const long long to = grid.place(v, c, 3, channels_first);
    const float position = baked[wide.place(w, c, 3, channels_first)] - float(margin);
    if (positions) positions[to] = is_instance ? position : 0.0f;
    if (offsets) offsets[to] = is_instance ? position - float(c == 0 ? v.x : c == 1 ? v.y : v.z) : 0.0f;
  }
}

// Finds, for each voxel, the nearest point of its own skeleton. search.py explains the method, and
// tree.py the records. The launcher defines LABEL (the labels' type), DISTANCE (whether to write
// it), BLOCK, and the tile's size: TILE_Y, and DEPTH along Z.
//
// A warp takes a tile, one label at a time, and each lane a short column of it. The lanes play two
// parts in turn: each tests one child of a node against the whole tile, then each measures the few
// surviving points from its own voxels. So a warp never diverges, whatever the skeleton's shape.

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr unsigned NEVER = 0xffffffffu;  // Above the bits of every distance.
constexpr int TILE_X = 32 / TILE_Y;
constexpr int MIN_BLOCKS = 1024 / BLOCK;  // Blocks on a multiprocessor. More would spill registers.
constexpr int FAN_OUT = 32;
constexpr int NOTHING = -1;
constexpr float SLACK = 1e-5f;

struct __align__(16) Header {
  float3 scale;
  int points, sorted_points, nodes, skeletons, slots;
};

struct __align__(16) Point {
  float3 at;
  int tag;
};

struct __align__(16) Node {
  float3 low;
  int first;
  float3 high;
  int count;
};

struct Skeleton {
  long long id;
  int sample, first, count, height;
};

// Distances and voxel coordinates are never negative, so their bits sort as they do.
__device__ unsigned bits(float value) { return __float_as_uint(value); }

__device__ unsigned warp_min(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(ALL_LANES, value);
#else
  for (int step = 16; step; step /= 2) value = min(value, __shfl_xor_sync(ALL_LANES, value, step));
  return value;
#endif
}

__device__ unsigned warp_max(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(ALL_LANES, value);
#else
  return ~warp_min(~value);
#endif
}

__device__ int lane() { return threadIdx.x % 32; }

// Makes warp_min name a lane too. The value is rounded down, so a lower bound stays one.
__device__ unsigned with_lane(float value) { return (bits(value) & ~31u) | lane(); }

// One 16-byte load, where the compiler would fetch field by field.
__device__ Point load(const void* record) {
  const float4 words = __ldg(static_cast<const float4*>(record));
  return {{words.x, words.y, words.z}, __float_as_int(words.w)};
}

struct Trees {
  float3 scale;
  const Point* points;
  const Node* nodes;
  const Skeleton* skeletons;
  const int* slots;
  unsigned slot_mask;

  __device__ explicit Trees(const Header* buffer) {
    const Header header = *buffer;
    scale = header.scale;
    points = reinterpret_cast<const Point*>(buffer + 1) + header.points;
    nodes = reinterpret_cast<const Node*>(points + header.sorted_points);
    skeletons = reinterpret_cast<const Skeleton*>(nodes + header.nodes);
    slots = reinterpret_cast<const int*>(skeletons + header.skeletons);
    slot_mask = header.slots - 1;
  }

  __device__ const Skeleton* find(long long label, int sample) const {
    const unsigned long long id = label;
    const unsigned long long mixed = (id ^ (id >> 32)) + ((unsigned long long)sample << 20);
    for (unsigned slot = (mixed * 0x9E3779B97F4A7C15ull) >> 32;; ++slot) {
      const int index = slots[slot & slot_mask];
      if (index == NOTHING) return nullptr;
      if (skeletons[index].id == label && skeletons[index].sample == sample) {
        return skeletons + index;
      }
    }
  }

  __device__ float squared(float x, float y, float z) const {
    x *= scale.x, y *= scale.y, z *= scale.z;
    return x * x + y * y + z * z;
  }

  __device__ float between(float3 a, float3 b) const {
    return squared(a.x - b.x, a.y - b.y, a.z - b.z);
  }
};

// The search of one skeleton for the voxels of a tile that carry its label: the members.
struct Search {
  const Trees& trees;
  const float3 voxel;  // The first of this lane's column.
  unsigned long long best[DEPTH];  // Squared distance above the tag, so the first of a tie wins.
  float3 low, high, pivot;         // The members' box, and the point nearest its centre so far.
  unsigned pivot_distance = NEVER;
  unsigned reach = NEVER - 1;  // The worst of the members' best distances.

  // members has a bit for each voxel of the column.
  __device__ Search(const Trees& trees, float3 voxel, unsigned members)
      : trees(trees), voxel(voxel) {
    auto least = [=](float v) { return __uint_as_float(warp_min(members ? bits(v) : NEVER)); };
    auto most = [=](float v) { return __uint_as_float(warp_max(members ? bits(v) : 0)); };
    float top = voxel.z, bottom = voxel.z;
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
      best[k] = members >> k & 1 ? ~0ull : 0;
      if (members >> k & 1) bottom = voxel.z + k;
      if (members >> (DEPTH - 1 - k) & 1) top = voxel.z + (DEPTH - 1 - k);
    }
    low = {least(voxel.x), least(voxel.y), least(top)};
    high = {most(voxel.x), most(voxel.y), most(bottom)};
  }

  __device__ bool always_loses(float3 point) const {
    const float3 corner = {point.x > pivot.x ? high.x : low.x, point.y > pivot.y ? high.y : low.y,
                           point.z > pivot.z ? high.z : low.z};
    const float own = trees.between(corner, point);
    return own - trees.between(corner, pivot) > SLACK * (own + trees.between(high, low));
  }

  __device__ void visit_points(int first, int count) {
    const Point* points = trees.points + first;
    const bool real = lane() < count;
    const float3 point = load(points + min(lane(), count - 1)).at;
    const float3 centre = {(low.x + high.x) * 0.5f, (low.y + high.y) * 0.5f,
                           (low.z + high.z) * 0.5f};
    const unsigned nearest = warp_min(real ? with_lane(trees.between(centre, point)) : NEVER);
    if (nearest < pivot_distance) {
      pivot_distance = nearest;
      pivot = load(points + nearest % 32).at;
    }

    unsigned survivors = __ballot_sync(ALL_LANES, real && !always_loses(point));
    while (survivors) {
      const int index = 31 - __clz(survivors);
      survivors ^= 1u << index;
      const Point candidate = load(points + index);
#pragma unroll
      for (int k = 0; k < DEPTH; ++k) {
        const float3 own = {voxel.x, voxel.y, voxel.z + k};
        const unsigned long long distance = bits(trees.between(own, candidate.at));
        best[k] = min(best[k], distance << 32 | unsigned(candidate.tag));
      }
    }
    unsigned worst = 0;
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) worst = max(worst, unsigned(best[k] >> 32));
    reach = warp_max(worst);
  }

  // Visits up to FAN_OUT siblings, the nearest first, until the rest are out of reach.
  template <int height>
  __device__ void visit(int first, int count) {
    if constexpr (height == 0) {
      visit_points(first, count);
    } else {
      const Node* node = trees.nodes + first + min(lane(), count - 1);
      const auto [from, child_first] = load(&node->low);
      const auto [to, child_count] = load(&node->high);
      const float gap = trees.squared(fmaxf(fmaxf(from.x - high.x, low.x - to.x), 0),
                                      fmaxf(fmaxf(from.y - high.y, low.y - to.y), 0),
                                      fmaxf(fmaxf(from.z - high.z, low.z - to.z), 0));
      unsigned bound = lane() < count ? with_lane(gap) : NEVER;
      while (true) {
        const unsigned next = warp_min(bound);
        if (next == NEVER || (next & ~31u) > reach) break;
        if (bound == next) bound = NEVER;
        visit<height - 1>(__shfl_sync(ALL_LANES, child_first, next % 32),
                          __shfl_sync(ALL_LANES, child_count, next % 32));
      }
    }
  }

  __device__ void run(const Skeleton skeleton) {
    if (skeleton.height == 1) return visit<1>(skeleton.first, skeleton.count);
    if (skeleton.height == 0) return visit<0>(skeleton.first, skeleton.count);
    if (skeleton.height == 2) return visit<2>(skeleton.first, skeleton.count);
    for (int done = 0; done < skeleton.count; done += FAN_OUT) {
      visit<3>(skeleton.first + done, min(FAN_OUT, skeleton.count - done));
    }
  }
};

struct __align__(4 * DEPTH) Column {
  int at[DEPTH];
};

extern "C" __global__ void __launch_bounds__(BLOCK, MIN_BLOCKS) find_nearest(
    const LABEL* __restrict__ labels, const Header* __restrict__ buffer, long long batch,
    long long nx, long long ny, long long nz, int* __restrict__ nearest,
    float* __restrict__ distance, int* unmatched) {
  const unsigned tiles_x = (unsigned(nx) + TILE_X - 1) / TILE_X;
  const unsigned tiles_y = (unsigned(ny) + TILE_Y - 1) / TILE_Y;
  const unsigned tiles_z = (unsigned(nz) + DEPTH - 1) / DEPTH;
  const unsigned warp = blockIdx.x * (BLOCK / 32) + threadIdx.x / 32;
  const unsigned pillar = warp / tiles_z, slab = pillar / tiles_y, sample = slab / tiles_x;
  if (sample >= batch) return;
  const int x = slab % tiles_x * TILE_X + lane() / TILE_Y;
  const int y = pillar % tiles_y * TILE_Y + lane() % TILE_Y;
  const int z = warp % tiles_z * DEPTH;
  const long long first = ((sample * nx + x) * ny + y) * nz + z;
  const int inside = x < nx && y < ny ? nz - z : 0;  // Voxels from first to the end of its row.
  const Trees trees(buffer);

  LABEL waiting[DEPTH];
  Column winners;
#pragma unroll
  for (int k = 0; k < DEPTH; ++k) {
    waiting[k] = k < inside ? labels[first + k] : 0;
    winners.at[k] = NOTHING;
    if (DISTANCE && k < inside) distance[first + k] = 0;
  }

  while (true) {
    LABEL own = 0;
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) own = waiting[k] ? waiting[k] : own;
    const unsigned lanes = __ballot_sync(ALL_LANES, own != 0);
    if (!lanes) break;
    const LABEL current = __shfl_sync(ALL_LANES, own, 31 - __clz(lanes));
    unsigned members = 0;
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
      if (waiting[k] == current) members |= 1 << k, waiting[k] = 0;
    }
    const Skeleton* skeleton = trees.find(current, sample);
    if (!skeleton) {
      if (unmatched && lane() == 0) *unmatched = 1;
      continue;
    }
    Search search(trees, {float(x), float(y), float(z)}, members);
    search.run(*skeleton);
#pragma unroll
    for (int k = 0; k < DEPTH; ++k) {
      if (!(members >> k & 1)) continue;
      winners.at[k] = int(search.best[k]);
      if (DISTANCE) distance[first + k] = sqrtf(__uint_as_float(search.best[k] >> 32));
    }
  }

  if (nz % DEPTH == 0) {  // Then every column is whole and aligned, and takes one store.
    if (inside) *reinterpret_cast<Column*>(nearest + first) = winners;
    return;
  }
#pragma unroll
  for (int k = 0; k < DEPTH; ++k) {
    if (k < inside) nearest[first + k] = winners.at[k];
  }
}

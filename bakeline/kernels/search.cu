// Finds, for each voxel, the nearest point of its own skeleton. search.py explains the method, and
// tree.py the records. The launcher defines LABEL (the labels' type), WARP_DEPTH, BLOCK and
// MIN_BLOCKS.
//
// A warp takes a tile of 4 x 4 x 2 voxels, one label at a time. Its lanes play two parts in turn:
// each tests one child of a node against the whole tile, then each measures the few surviving
// points from its own voxel. So a warp never diverges, whatever the skeleton's shape.

constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr unsigned NEVER = 0xffffffffu;  // Above the bits of every distance.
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

// The search of one skeleton by the lanes of a tile that carry its label: the members.
struct Search {
  const Trees& trees;
  const float3 voxel;
  unsigned long long best;  // Squared distance above the point's tag, so the first of a tie wins.
  float3 low, high, pivot;  // The members' box, and the point nearest its centre so far.
  unsigned pivot_distance = NEVER;
  unsigned reach = NEVER - 1;  // The worst of the members' best distances.

  __device__ Search(const Trees& trees, float3 voxel, bool member)
      : trees(trees), voxel(voxel), best(member ? ~0ull : 0) {
    auto least = [=](float v) { return __uint_as_float(warp_min(member ? bits(v) : NEVER)); };
    auto most = [=](float v) { return __uint_as_float(warp_max(member ? bits(v) : 0)); };
    low = {least(voxel.x), least(voxel.y), least(voxel.z)};
    high = {most(voxel.x), most(voxel.y), most(voxel.z)};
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
      const Point offer = load(points + index);
      const unsigned long long distance = bits(trees.between(voxel, offer.at));
      best = min(best, distance << 32 | unsigned(offer.tag));
    }
    reach = warp_max(best >> 32);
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

extern "C" __global__ void __launch_bounds__(BLOCK, MIN_BLOCKS) find_nearest(
    const LABEL* __restrict__ labels, const Header* __restrict__ buffer, long long batch,
    long long nx, long long ny, long long nz, int* __restrict__ nearest,
    float* __restrict__ distance, int* unmatched) {
  const unsigned tiles_x = (nx + 3) / 4, tiles_y = (ny + 3) / 4;
  const unsigned tiles_z = (nz + WARP_DEPTH - 1) / WARP_DEPTH;
  const unsigned warp = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const unsigned column = warp / tiles_z, slab = column / tiles_y, sample = slab / tiles_x;
  if (sample >= batch) return;
  const int x = slab % tiles_x * 4 + lane() / 8;
  const int y = column % tiles_y * 4 + lane() / 2 % 4;
  const int z_start = warp % tiles_z * WARP_DEPTH, z_stop = min(z_start + WARP_DEPTH, int(nz));
  const long long row = ((sample * nx + x) * ny + y) * nz;
  const int row_stop = x < nx && y < ny ? z_stop : 0;
  const Trees trees(buffer);

  for (int tile_z = z_start; tile_z < z_stop; tile_z += 2) {
    const int z = tile_z + lane() % 2;
    const LABEL label = z < row_stop ? labels[row + z] : 0;
    int winner = NOTHING;
    float squared = 0;

    unsigned waiting = __ballot_sync(ALL_LANES, label != 0);
    while (waiting) {
      const LABEL current = __shfl_sync(ALL_LANES, label, 31 - __clz(waiting));
      const bool member = label == current;
      waiting ^= __ballot_sync(ALL_LANES, member);
      const Skeleton* skeleton = trees.find(current, sample);
      if (!skeleton) {
        if (unmatched && lane() == 0) *unmatched = 1;
        continue;
      }
      Search search(trees, {float(x), float(y), float(z)}, member);
      search.run(*skeleton);
      if (member) winner = int(search.best), squared = __uint_as_float(search.best >> 32);
    }

    if (z < row_stop) {
      nearest[row + z] = winner;
      if (distance) distance[row + z] = sqrtf(squared);
    }
  }
}

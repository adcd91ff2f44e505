// The CUDA form of cover.py, with the same roundings. PIXEL is the type of a channel's value.

struct Source {
  const PIXEL* pixels;
  long long rows, columns;
};

constexpr bool IS_8_BIT = sizeof(PIXEL) == 1;
constexpr double WEIGHT_UNIT = 1 << 22, HALF = IS_8_BIT ? 0.5 : 0;

// The old pixels under one new pixel's triangle, along one axis.
struct Taps {
  int first, count;
  double centre, reach, total = 0;

  __device__ Taps(float2 ends, int old, int length, int at) {
    const double step = double(ends.y - ends.x) / length;
    reach = fmax(step, 1.0), centre = ends.x + (at + 0.5) * step;
    first = max(int(centre - reach + 0.5), 0), count = min(int(centre + reach + 0.5), old) - first;
    for (int k = 0; k < count; ++k) total += height(k);
  }

  __device__ double height(int k) const {
    return fmax(1 - fabs((first + k - centre + 0.5) * (1 / reach)), 0.0);
  }

  __device__ double weight(int k) const {
    const double share = height(k) / total;
    return IS_8_BIT ? int(share * WEIGHT_UNIT + 0.5) / WEIGHT_UNIT : share;
  }
};

// A thread makes one pixel. boxes has each image's top and bottom, and then its left and right.
extern "C" __global__ void cover(const Source* __restrict__ sources,
                                 const float2* __restrict__ boxes, long long count,
                                 long long height, long long width, PIXEL* __restrict__ stack) {
  const long long index = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  const long long line = index / width, image = line / height;
  if (image >= count) return;
  const Source source = sources[image];
  const Taps down(boxes[2 * image], source.rows, height, line % height);
  const Taps across(boxes[2 * image + 1], source.columns, width, index % width);
  double sums[3] = {HALF, HALF, HALF};
  for (int j = 0; j < down.count; ++j) {
    const PIXEL* row = source.pixels + 3 * ((down.first + j) * source.columns + across.first);
    double narrow[3] = {HALF, HALF, HALF};
    for (int k = 0; k < across.count; ++k) {
      const double weight = across.weight(k);
      for (int c = 0; c < 3; ++c) narrow[c] += row[3 * k + c] * weight;
    }
    const double share = down.weight(j);
    for (int c = 0; c < 3; ++c) sums[c] += float(IS_8_BIT ? floor(narrow[c]) : narrow[c]) * share;
  }
  for (int c = 0; c < 3; ++c) {
    stack[3 * index + c] = sizeof(PIXEL) == 2 ? rintf(float(sums[c])) : sums[c];
  }
}

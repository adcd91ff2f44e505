// Multi-level foreground estimation. foreground_cpu.py does the same operations in the same order.
//
// A sweep replaces each pixel's F and B by the minimiser of
//   (c - a F - (1 - a) B)^2 + sum over four neighbours of w ((F - F')^2 + (B - B')^2).
// Cramer's rule cancels badly in float32. So we start from the neighbours' weighted means, and
// share out the residual that they leave: see relax().
//
// Nothing is ever resized. A level reads the full image, and the level before it, through
// nearest-neighbour index maps. Between launches, (F, B) pairs lie in planes [B, 3, h, w].

// These mirror foreground_gpu.py.
constexpr int TINY_PIXELS = 1024, TILE_HEIGHT = 16, TILE_WIDTH = 32;
struct TinyLevels {
  int count;
  struct {
    int height, width, sweeps;
  } levels[16];
};

struct Stencil {
  float alpha, left, right, up, down, gain;
};

__device__ inline Stencil weigh(float a, float left, float right, float up, float down,
                                float regularization) {
  left = regularization + fabsf(a - left);
  right = regularization + fabsf(a - right);
  up = regularization + fabsf(a - up);
  down = regularization + fabsf(a - down);
  const float total = (left + right) + (up + down), share = 1 / total;
  const float gain = 1 / (a * a + (1 - a) * (1 - a) + total);
  return {a, left * share, right * share, up * share, down * share, gain};
}

// Returns a pixel's next (F, B) in one channel, from its colour and its neighbours' (F, B).
__device__ inline float2 relax(const Stencil& s, float colour, float2 left, float2 right, float2 up,
                               float2 down) {
  const float f = (s.left * left.x + s.right * right.x) + (s.up * up.x + s.down * down.x);
  const float b = (s.left * left.y + s.right * right.y) + (s.up * up.y + s.down * down.y);
  const float residual = (colour - s.alpha * f - (1 - s.alpha) * b) * s.gain;
  return make_float2(__saturatef(f + s.alpha * residual),
                     __saturatef(b + (1 - s.alpha) * residual));
}

// Maps index i on an axis of that size, clamped to it, to an axis of other_size.
__device__ inline int nearest(int i, int size, int other_size) {
  return (unsigned long long)min(max(i, 0), size - 1) * other_size / (unsigned)size;
}

__device__ inline bool in_range(float value) { return fabsf(value - 0.5f) <= 1; }

// A block takes one channel of one image through all the tiny levels, with a thread for each pixel.
extern "C" __global__ void __launch_bounds__(TINY_PIXELS)
    solve_tiny_levels(const float* __restrict__ image, const float* __restrict__ alpha,
                      long long image_height, long long image_width, float regularization,
                      float2* __restrict__ result, const TinyLevels plan) {
  __shared__ float2 colours[2][TINY_PIXELS];
  __shared__ float opacity[TINY_PIXELS];
  const int i = threadIdx.x;
  const long long first_pixel = blockIdx.x / 3 * image_height * image_width;
  alpha += first_pixel;
  image += 3 * first_pixel + blockIdx.x % 3;
  if (i == 0) colours[0][0] = make_float2(image[0], image[0]);
  __syncthreads();

  int now = 0, coarse_height = 1, coarse_width = 1;
  for (int level = 0; level < plan.count; ++level) {
    const int height = plan.levels[level].height, width = plan.levels[level].width;
    const int sweeps = plan.levels[level].sweeps, y = i / width, x = i % width;
    const bool inside = y < height;
    float colour = 0;
    if (inside) {
      const long long pixel =
          nearest(y, height, image_height) * image_width + nearest(x, width, image_width);
      colour = image[3 * pixel];
      opacity[i] = alpha[pixel];
      colours[now ^ 1][i] =
          colours[now][y * coarse_height / height * coarse_width + x * coarse_width / width];
    }
    now ^= 1;
    __syncthreads();

    const int left = i - (x > 0), right = i + (x < width - 1);
    const int up = y > 0 ? i - width : i, down = y < height - 1 ? i + width : i;
    Stencil stencil = {};
    if (inside) {
      stencil = weigh(opacity[i], opacity[left], opacity[right], opacity[up], opacity[down],
                      regularization);
    }
    for (int sweep = 0; sweep < sweeps; ++sweep) {
      const float2* old = colours[now];
      now ^= 1;
      if (inside) {
        colours[now][i] = relax(stencil, colour, old[left], old[right], old[up], old[down]);
      }
      __syncthreads();
    }
    coarse_height = height;
    coarse_width = width;
  }
  const int pixels = coarse_height * coarse_width;
  if (i < pixels) result[(long long)blockIdx.x * pixels + i] = colours[now][i];
}

// One or two sweeps of one level, with a thread for each pixel of a tile. The first sweep reads the
// coarse level, and the second reads the first from shared memory. Only the tile's interior has all
// its neighbours there, so tiles overlap by two pixels.
//
// Writes planes to fine or, if that is null, the caller's layout to front and perhaps back.
extern "C" __global__ void __launch_bounds__(TILE_HEIGHT* TILE_WIDTH, 3)
    solve_tiles(const float* __restrict__ image, const float* __restrict__ alpha,
                long long image_height, long long image_width, float regularization,
                const float2* __restrict__ coarse, long long coarse_height, long long coarse_width,
                long long level_height, long long level_width, long long sweeps,
                long long tiles_across, long long tiles, float2* __restrict__ fine,
                float* __restrict__ front, float* __restrict__ back, int* out_of_range) {
  // Offsets into the image (x) and the coarse level (y), for the tile and a border of one pixel.
  __shared__ int2 rows[TILE_HEIGHT + 2], columns[TILE_WIDTH + 2];
  __shared__ float2 swept[3][TILE_HEIGHT][TILE_WIDTH];
  const int height = level_height, width = level_width, tx = threadIdx.x, ty = threadIdx.y;
  const unsigned sample = blockIdx.x / (unsigned)tiles, tile = blockIdx.x % (unsigned)tiles;
  const int top = (int)(tile / (unsigned)tiles_across) * (TILE_HEIGHT - 2) - 1;
  const int left = (int)(tile % (unsigned)tiles_across) * (TILE_WIDTH - 2) - 1;

  const int thread = ty * TILE_WIDTH + tx;
  if (thread < TILE_WIDTH + 2) {
    const int x = left - 1 + thread;
    columns[thread] = make_int2(nearest(x, width, image_width), nearest(x, width, coarse_width));
  } else if (ty == 2 && tx < TILE_HEIGHT + 2) {
    const int y = top - 1 + tx;
    rows[tx] = make_int2(nearest(y, height, image_height) * (int)image_width,
                         nearest(y, height, coarse_height) * (int)coarse_width);
  }
  __syncthreads();

  const int2 up = rows[ty], row = rows[ty + 1], down = rows[ty + 2];
  const int2 before = columns[tx], column = columns[tx + 1], after = columns[tx + 2];
  const long long first_pixel = sample * (image_height * image_width);
  const int coarse_pixels = coarse_height * coarse_width;
  alpha += first_pixel;
  image += 3 * (first_pixel + row.x + column.x);
  coarse += 3LL * sample * coarse_pixels;

  const float colour[3] = {image[0], image[1], image[2]};
  const Stencil stencil =
      weigh(alpha[row.x + column.x], alpha[row.x + before.x], alpha[row.x + after.x],
            alpha[up.x + column.x], alpha[down.x + column.x], regularization);
#pragma unroll
  for (int c = 0; c < 3; ++c, coarse += coarse_pixels) {
    swept[c][ty][tx] = relax(stencil, colour[c], coarse[row.y + before.y], coarse[row.y + after.y],
                             coarse[up.y + column.y], coarse[down.y + column.y]);
  }
  __syncthreads();

  const int y = top + ty, x = left + tx;
  const bool interior = tx > 0 && tx < TILE_WIDTH - 1 && ty > 0 && ty < TILE_HEIGHT - 1;
  if (!interior || y >= height || x >= width) return;
  float2 result[3];
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const auto& old = swept[c];
    result[c] = sweeps == 1 ? old[ty][tx]
                            : relax(stencil, colour[c], old[ty][tx - (x > 0)],
                                    old[ty][tx + (x < width - 1)], old[ty - (y > 0)][tx],
                                    old[ty + (y < height - 1)][tx]);
  }

  const int pixel = y * width + x, pixels = height * width;
  if (fine) {
    for (int c = 0; c < 3; ++c) fine[(3LL * sample + c) * pixels + pixel] = result[c];
    return;
  }
  for (int c = 0; c < 3; ++c) front[3 * (first_pixel + pixel) + c] = result[c].x;
  if (back) {
    for (int c = 0; c < 3; ++c) back[3 * (first_pixel + pixel) + c] = result[c].y;
  }
  if (!(in_range(stencil.alpha) && in_range(colour[0]) && in_range(colour[1]) &&
        in_range(colour[2]))) {
    *out_of_range = 1;
  }
}

// Copies arrays of three axes into larger ones, and fills the rest. packed.py has the CPU twin.
//
// Macros: WORD, the unsigned type of an element, and PIECE, a number of elements.

struct Copy {
  const WORD* source;
  long long shape[3];
  WORD* target;
  long long padded[3];
};

// Each copy has so many blocks of its own. They take the pieces of its rows in turn.
extern "C" __global__ void copy_padded(const Copy* __restrict__ copies, long long blocks,
                                       long long fill) {
  const Copy copy = copies[blockIdx.x / unsigned(blocks)];
  const long long rows = copy.padded[0] * copy.padded[1], length = copy.padded[2];
  const long long pieces = (length + PIECE - 1) / PIECE;
  for (long long n = blockIdx.x % unsigned(blocks); n < rows * pieces; n += blocks) {
    const long long row = n / pieces, first = n % pieces * PIECE;
    const long long i = row / copy.padded[1], j = row % copy.padded[1];
    const long long own = i < copy.shape[0] && j < copy.shape[1] ? copy.shape[2] : 0;
    const WORD* __restrict__ source = copy.source + (i * copy.shape[1] + j) * copy.shape[2];
    WORD* __restrict__ target = copy.target + row * length;
    const long long stop = min(first + PIECE, length);
#pragma unroll 4
    for (long long k = first + threadIdx.x; k < stop; k += blockDim.x) {
      target[k] = k < own ? source[k] : (WORD)fill;
    }
  }
}

/* The loops of winograd.py, which explains the method and defines MATRICES. */

#ifdef __AVX512F__
#define LANES 16 /* channels in a register */
#define ROWS 12  /* of one product, which is two registers wide */
#else
#define LANES 8
#define ROWS 6
#endif
#define PANEL 16 /* a transformed kernel is stored in panels of so many output channels */
#define POINTS 6 /* the most that a transform has */
#define PAIRED 4 /* the first points come in pairs, x and -x, which share their sums of even and of odd terms */
#define SLACK 16 /* added to the strides of a block, so that its rows fall in different sets of the cache */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("GCC unroll 12") for (int i = 0; i < (count); i++)

typedef float Lanes __attribute__((vector_size(4 * LANES), aligned(4)));
typedef unsigned Bits __attribute__((vector_size(4 * LANES)));
typedef unsigned short Bf16 __attribute__((vector_size(2 * LANES), aligned(2)));
static const float matrices[POINTS + 1][POINTS + 1][POINTS][POINTS] = MATRICES; /* by points and side */

/* Maps [images, height, width, channels] in fp32 or bf16, cut into `down` x `across` tiles of `side` x `side` pixels.
 * With a `stride` of 2, a tile takes every other pixel, and there is one for each of the four phases. */
typedef struct {
    char *maps;
    float *bias;
    long bytes, images, height, width, channels, down, across, points, side, step, stride, padding;
} Tiling;

/* Transformed tiles, and the strides of their axes. There are points x points planes. */
typedef struct {
    float *values;
    long plane, tile, phase, panel;
} Block;

typedef struct {
    float *values;
    long row, column; /* strides; in the right factor and the product, a column is a register wide */
} Matrix;

typedef char *Pixels[POINTS][POINTS]; /* of one tile; null in the padding */
enum Way { GATHER, SCATTER };

/* Transforms */

/* A number in bf16 is the upper half of one in fp32. */
INLINE Lanes load(const char *pixel, long c, int bytes) {
    if (bytes == 4) return *(Lanes *)(pixel + 4 * c);
    return (Lanes)(__builtin_convertvector(*(Bf16 *)(pixel + 2 * c), Bits) << 16);
}

INLINE void store(char *pixel, long c, int bytes, Lanes value) {
    if (bytes == 4) *(Lanes *)(pixel + 4 * c) = value;
    else *(Bf16 *)(pixel + 2 * c) = __builtin_convertvector(((Bits)value + 0x7fff + ((Bits)value >> 16 & 1)) >> 16, Bf16);
}

/* out = matrix in */
INLINE void to_points(int points, int side, const Lanes *in, Lanes *out) {
    const float(*matrix)[POINTS] = matrices[points][side];
    UNROLLED(a, points) {
        Lanes sums[2] = {0};
        UNROLLED(i, side) if (matrix[a][i]) sums[i % 2] += matrix[a][i] * in[i];
        if (a >= PAIRED || a % 2 == 0) out[a] = sums[0] + sums[1];
        if (a < PAIRED && a % 2 == 0) out[a + 1] = sums[0] - sums[1];
    }
}

/* out = matrix^T in */
INLINE void from_points(int points, int side, const Lanes *in, Lanes *out) {
    const float(*matrix)[POINTS] = matrices[points][side];
    UNROLLED(i, side) {
        out[i] = (Lanes){0};
        UNROLLED(a, points) if (matrix[a][i]) {
            if (a >= PAIRED) out[i] += matrix[a][i] * in[a];
            else if (a % 2 == 0) out[i] += matrix[a][i] * (i % 2 ? in[a] - in[a + 1] : in[a] + in[a + 1]);
        }
    }
}

INLINE void gather(int points, int side, int bytes, Pixels at, long c, float *values, long plane) {
    Lanes half[POINTS][POINTS], in[POINTS], out[POINTS];
    for (int i = 0; i < side; i++) {
        UNROLLED(j, side) in[j] = at[i][j] ? load(at[i][j], c, bytes) : (Lanes){0};
        to_points(points, side, in, half[i]);
    }
    for (int b = 0; b < points; b++) {
        UNROLLED(i, side) in[i] = half[i][b];
        to_points(points, side, in, out);
        UNROLLED(a, points) *(Lanes *)(values + (a * points + b) * plane) = out[a];
    }
}

/* Tiles of as many pixels as points overlap, and are added to the maps. The others are written, with the bias. */
INLINE void scatter(int points, int side, int bytes, Pixels at, long c, float *values, long plane, float *bias) {
    Lanes half[POINTS][POINTS], in[POINTS], out[POINTS], shift = bias ? *(Lanes *)(bias + c) : (Lanes){0};
    for (int b = 0; b < points; b++) {
        UNROLLED(a, points) in[a] = *(Lanes *)(values + (a * points + b) * plane);
        from_points(points, side, in, half[b]);
    }
    for (int i = 0; i < side; i++) {
        UNROLLED(b, points) in[b] = half[b][i];
        from_points(points, side, in, out);
        UNROLLED(j, side)
            if (at[i][j]) store(at[i][j], c, bytes, out[j] + (side == points ? load(at[i][j], c, bytes) : shift));
    }
}

INLINE void transform_tile(int points, int side, enum Way way, const Tiling *t, int tile, float *values, Block block) {
    int across = t->across, down = t->down, stride = t->stride, bytes = t->bytes;
    long image = tile / (down * across);
    long top = tile / across % down * t->step * stride - t->padding, left = tile % across * t->step * stride - t->padding;
    for (int phase = 0; phase < stride * stride; phase++, values += block.phase) {
        Pixels at;
        UNROLLED(i, side) UNROLLED(j, side) {
            long y = top + phase / 2 + i * stride, x = left + phase % 2 + j * stride;
            int inside = y >= 0 && y < t->height && x >= 0 && x < t->width;
            at[i][j] = inside ? t->maps + ((image * t->height + y) * t->width + x) * t->channels * bytes : 0;
        }
        for (long c = 0; c < t->channels; c += LANES) {
            float *own = values + c / PANEL * block.panel + c % PANEL;
            if (way == GATHER) gather(points, side, bytes, at, c, own, block.plane);
            else scatter(points, side, bytes, at, c, own, block.plane, t->bias);
        }
    }
}

/* With constant sizes, the compiler unrolls the transforms and leaves out their zeros. */
#define SIZE(P, S) \
    if (t->points == P && t->side == S) transform_tile(P, S, way, t, first + tile, block.values + tile * block.tile, block)

static void transform(enum Way way, const Tiling *t, long first, long count, Block block) {
    for (long tile = 0; tile < count; tile++) {
        SIZE(6, 6); SIZE(6, 4); SIZE(6, 3); SIZE(5, 5); SIZE(5, 4); SIZE(5, 3); SIZE(5, 2);
    }
}

/* A kernel is maps too, with one tile in each image. */
void transform_kernel(enum Way way, const Tiling *kernel, const Block *block, int threads) {
#pragma omp parallel for num_threads(threads)
    for (long image = 0; image < kernel->images; image++) {
        Block own = *block;
        own.values += image * own.tile;
        transform(way, kernel, image, 1, own);
    }
}

/* Products */

/* Some rows of out [., columns] = left [., depth] right [depth, columns], all in registers. */
INLINE void some_rows(int rows, int columns, long first, long depth, Matrix left, Matrix right, Matrix out, int adds) {
    Lanes sums[ROWS][2] = {0};
    const float *factors = left.values + first * left.row;
    for (long k = 0; k < depth; k++, factors += left.column, right.values += right.row) {
        Lanes row[2];
        UNROLLED(v, columns) {
            row[v] = *(Lanes *)(right.values + v * right.column);
            if (v * LANES % PANEL == 0) /* a kernel's next panels */
                __builtin_prefetch(right.values + v * right.column + depth * columns * LANES, 0, 2);
        }
        /* One factor at a time: the registers have no room for all of them beside the sums. */
        UNROLLED(r, rows) UNROLLED(v, columns) sums[r][v] += factors[r * left.row] * row[v];
    }
    UNROLLED(r, rows) UNROLLED(v, columns) {
        Lanes *target = (Lanes *)(out.values + (first + r) * out.row + v * out.column);
        *target = adds ? *target + sums[r][v] : sums[r][v];
    }
}

INLINE void multiply(long rows, int columns, long depth, Matrix left, Matrix right, Matrix out, int adds) {
    long first = 0;
    for (; first + ROWS <= rows; first += ROWS) some_rows(ROWS, columns, first, depth, left, right, out, adds);
    for (; first + 4 <= rows; first += 4) some_rows(4, columns, first, depth, left, right, out, adds);
    for (; first + 2 <= rows; first += 2) some_rows(2, columns, first, depth, left, right, out, adds);
    if (first < rows) some_rows(1, columns, first, depth, left, right, out, adds);
}

/* Convolutions */

static long depth_of(const Tiling *t) { return t->stride * t->stride * t->channels; }

static Block block_of(const Tiling *t, long tiles, float *values) {
    return (Block){values, tiles * (depth_of(t) + SLACK) + SLACK, depth_of(t) + SLACK, t->channels, PANEL};
}

/* The floats of scratch memory that one thread needs. */
long scratch_size(const Tiling *from, const Tiling *to, long tiles) {
    return from->points * from->points * (block_of(from, tiles, 0).plane + block_of(to, tiles, 0).plane);
}

/* Writes the maps of `to`, given the transformed kernel [planes, depth of `to` / PANEL, depth of `from`, PANEL].
 * With `learns`, it reads both maps, and writes the kernel's gradient: one such array for each thread.
 * A thread takes whole images, so that no two write one pixel, and so many `tiles` at once as stay in its cache. */
void convolve(const Tiling *from, const Tiling *to, float *kernel, int learns, float *scratch, long tiles, int threads) {
    long planes = from->points * from->points, each = from->down * from->across;
    long inputs = depth_of(from), outputs = depth_of(to);
#pragma omp parallel for num_threads(threads)
    for (long thread = 0; thread < threads; thread++) {
        Block in = block_of(from, tiles, scratch + thread * scratch_size(from, to, tiles));
        Block out = block_of(to, tiles, in.values + planes * in.plane);
        long start = from->images * thread / threads * each, end = from->images * (thread + 1) / threads * each;
        for (long first = start; first < end; first += tiles) {
            long count = end - first < tiles ? end - first : tiles;
            float *own = kernel + (learns ? thread * planes * inputs * outputs : 0);
            transform(GATHER, from, first, count, in);
            if (learns) transform(GATHER, to, first, count, out);
            for (long plane = 0; plane < planes; plane++)
                for (long c = 0; c < outputs; c += 2 * LANES) {
                    float *left = in.values + plane * in.plane;
                    Matrix weights = {own + (plane * outputs + c) * inputs, PANEL, LANES < PANEL ? LANES : inputs * PANEL};
                    Matrix maps = {out.values + plane * out.plane + c, out.tile, LANES};
                    UNROLLED(less, 2) if ((c + 2 * LANES > outputs) == less) { /* an odd panel is left alone */
                        if (learns) multiply(inputs, 2 - less, count, (Matrix){left, 1, in.tile}, maps, weights, first > start);
                        else multiply(count, 2 - less, inputs, (Matrix){left, in.tile, 1}, weights, maps, 0);
                    }
                }
            if (!learns) transform(SCATTER, to, first, count, out);
        }
    }
}

/* The algorithms of loop_nests.py. Each takes its result's memory, the length of its first operand
 * and its operands, and returns the number of turns that its innermost loop took. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef double f64;
typedef int64_t i64;

i64 recurrence(f64 *restrict x, i64 n, const f64 *start) {
    memcpy(x, start, n * sizeof *x);
    for (i64 i = 1; i < n; i++) x[i] = 0.5 * x[i - 1] + x[i];
    return n - 1;
}

i64 recurrence_cond(f64 *restrict x, i64 n, const f64 *start) {
    memcpy(x, start, n * sizeof *x);
    for (i64 i = 1; i < n; i++)
        if (x[i] > -1.5) x[i] = 0.5 * x[i - 1] + x[i];
    return n - 1;
}

static inline void sweep(i64 n, f64 to[n][n], f64 from[n][n]) {
    for (i64 i = 1; i < n - 1; i++)
        for (i64 j = 1; j < n - 1; j++)
            to[i][j] = 0.25 * (from[i - 1][j] + from[i + 1][j] + from[i][j + 1] + from[i][j - 1]);
}

i64 gauss_seidel(void *restrict a, i64 n, const f64 *start, const i64 *sweeps) {
    memcpy(a, start, n * n * sizeof *start);
    for (i64 t = 0; t < *sweeps; t++) sweep(n, a, a);
    return *sweeps * (n - 2) * (n - 2);
}

i64 jacobi(void *restrict result, i64 n, const f64 *start, const i64 *sweeps) {
    size_t bytes = n * n * sizeof *start;
    void *spare = malloc(bytes);
    void *a = *sweeps % 2 ? spare : result, *b = *sweeps % 2 ? result : spare;
    memcpy(a, start, bytes);
    memcpy(b, start, bytes);
    for (i64 t = 0; t < *sweeps; t++) {
        sweep(n, b, a);
        void *next = b;
        b = a;
        a = next;
    }
    free(spare);
    return *sweeps * (n - 2) * (n - 2);
}

static inline i64 least(i64 a, i64 b) { return a < b ? a : b; }

i64 edit_distance(i64 *restrict row, i64 n, const i64 *s, const i64 *t) {
    for (i64 j = 0; j <= n; j++) row[j] = j;
    for (i64 i = 0; i < n; i++) {
        i64 corner = row[0];
        row[0] = i + 1;
        for (i64 j = 0; j < n; j++) {
            i64 above = row[j + 1];
            row[j + 1] = least(least(above, row[j]) + 1, corner + (s[i] != t[j]));
            corner = above;
        }
    }
    return n * n;
}

i64 time_warp(f64 *restrict result, i64 n, const f64 *s, const f64 *t) {
    f64(*d)[n + 1] = malloc((n + 1) * sizeof *d);
    for (i64 i = 0; i <= n; i++)
        for (i64 j = 0; j <= n; j++) d[i][j] = INFINITY;
    d[0][0] = 0;
    for (i64 i = 0; i < n; i++)
        for (i64 j = 0; j < n; j++) {
            f64 best = d[i][j] < d[i][j + 1] ? d[i][j] : d[i][j + 1];
            best = best < d[i + 1][j] ? best : d[i + 1][j];
            d[i + 1][j + 1] = (s[i] - t[j]) * (s[i] - t[j]) + best;
        }
    *result = d[n][n];
    free(d);
    return n * n;
}

i64 sparse(f64 *restrict y, i64 n, const f64 *x, const f64 *data, const i64 *columns,
           const i64 *starts) {
    for (i64 i = 0; i < n; i++) {
        f64 total = 0;
        for (i64 k = starts[i]; k < starts[i + 1]; k++) total += data[k] * x[columns[k]];
        y[i] = total;
    }
    return starts[n];
}

i64 triangular(f64 *restrict x, i64 n, const f64 lower[n][n], const f64 *b) {
    for (i64 i = 0; i < n; i++) {
        f64 total = 0;
        for (i64 j = 0; j < i; j++) total += lower[i][j] * x[j];
        x[i] = (b[i] - total) / lower[i][i];
    }
    return n * (n + 1) / 2;
}

i64 lu(void *restrict result, i64 n, const f64 *start) {
    f64(*a)[n] = memcpy(result, start, n * n * sizeof *start);
    for (i64 k = 0; k < n; k++)
        for (i64 i = k + 1; i < n; i++) {
            f64 factor = a[i][k] /= a[k][k];
            for (i64 j = k + 1; j < n; j++) a[i][j] -= factor * a[k][j];
        }
    return (n - 1) * n * (2 * n - 1) / 6;
}

i64 metropolis(void *restrict result, i64 n, const f64 *start, const f64 draws[n][n]) {
    f64(*s)[n] = memcpy(result, start, n * n * sizeof *start);
    for (i64 i = 0; i < n; i++)
        for (i64 j = 0; j < n; j++) {
            f64 around = s[i ? i - 1 : n - 1][j] + s[(i + 1) % n][j] + s[i][j ? j - 1 : n - 1] +
                         s[i][(j + 1) % n];
            if (draws[i][j] < exp(-0.8 * s[i][j] * around)) s[i][j] = -s[i][j];
        }
    return n * n;
}

i64 insertion_sort(f64 *restrict x, i64 n, const f64 *start) {
    i64 turns = 0;
    memcpy(x, start, n * sizeof *x);
    for (i64 i = 1; i < n; i++) {
        f64 key = x[i];
        i64 j = i;
        for (; j > 0 && x[j - 1] > key; j--) x[j] = x[j - 1];
        x[j] = key;
        turns += i - j;
    }
    return turns;
}

i64 mandelbrot(i64 *restrict counts, i64 n, const f64 *real, const f64 *imaginary) {
    i64 turns = 0;
    for (i64 i = 0; i < n; i++) {
        f64 x = 0, y = 0;
        i64 count = 0;
        for (; count < 100 && x * x + y * y < 4; count++) {
            f64 next = x * x - y * y + real[i];
            y = 2 * x * y + imaginary[i];
            x = next;
        }
        counts[i] = count;
        turns += count;
    }
    return turns;
}

static inline void slope(f64 *to, f64 u, f64 v) {
    to[0] = v;
    to[1] = 20 * (1 - u * u) * v - u;
}

i64 stiff(f64 *restrict y, i64 n, const f64 *start, const f64 *end) {
    i64 turns = 0;
    f64 u = start[0], v = start[1], a[2], b[2];
    for (f64 t = 0, h = 1e-3; t < *end; turns++) {
        slope(a, u, v);
        slope(b, u + h * a[0], v + h * a[1]);
        if (h * (fabs(b[0] - a[0]) + fabs(b[1] - a[1])) < 1e-3) {
            u += h / 2 * (a[0] + b[0]);
            v += h / 2 * (a[1] + b[1]);
            t += h;
            h *= 1.1;
        } else {
            h *= 0.5;
        }
    }
    y[0] = u;
    y[1] = v;
    return turns;
}

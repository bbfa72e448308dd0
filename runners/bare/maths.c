/* The part of a maths library that the compiler's own runtime lacks, since the image has no C library.
 * Each works in double from exp, log and sqrt, which leaves a float's result exact to its last bit or two. */
#define exp __builtin_exp
#define log __builtin_log
#define sqrt __builtin_sqrt
#define size __builtin_fabs
#define with_sign __builtin_copysign

/* The error of rounding 1 + x cancels in these two quotients, which keeps the small digits. */
double log1p(double x) {
    double sum = 1 + x;
    return sum == 1 ? x : x > 1 ? log(sum) : log(sum) * x / (sum - 1);
}

double expm1(double x) {
    double grown = exp(x);
    return grown == 1 ? x : size(x) > 1 ? grown - 1 : (grown - 1) * x / log(grown);
}

double sinh(double x) { return (expm1(x) - expm1(-x)) / 2; }
double cosh(double x) { return (exp(x) + exp(-x)) / 2; }
double atanh(double x) { return (log1p(x) - log1p(-x)) / 2; }

double tanh(double x) {
    double less = expm1(-2 * size(x));
    return with_sign(less / (less + 2), x);
}

double asinh(double x) {
    double a = size(x);
    return with_sign(a > 1e9 ? log(a) + log(2) : log1p(a + a * a / (sqrt(a * a + 1) + 1)), x);
}

double acosh(double x) { return 2 * asinh(sqrt((x - 1) / 2)); }

double atan(double x) {
    /* Above one it is a right angle less that of the reciprocal. Halving the angle shortens the series. */
    double small = size(x) > 1 ? 1 / size(x) : size(x), half = small / (sqrt(small * small + 1) + 1), sum = 0;
    for (int n = 41; n > 0; n -= 2) sum = 2.0 / n - half * half * sum;
    return with_sign(size(x) > 1 ? 1.5707963267948966 - half * sum : half * sum, x);
}

double asin(double x) { return atan(x / sqrt((1 - x) * (1 + x))); }
double acos(double x) { return 2 * atan(sqrt((1 - x) / (1 + x))); }

double erf(double x) {
    if (size(x) > 6) return with_sign(1, x);
    double term = x, sum = x; /* of the series whose terms all have one sign */
    for (int n = 3; size(term) > 1e-17 * size(sum); n += 2) sum += term *= 2 * x * x / n;
    return 1.1283791670955126 * exp(-x * x) * sum;
}

double pow(double x, double y) {
    int whole = __builtin_floor(y) == y, odd = whole && __builtin_floor(y / 2) != y / 2;
    if (y == 0 || x == 1) return 1;
    if (x < 0 && !whole && !__builtin_isinf(x)) return __builtin_nan("");
    double result = 1, base = size(x);
    if (whole && size(y) < 64) { /* by squaring, so that powers of whole numbers are exact */
        for (int n = (int)size(y); n; n /= 2, base *= base) result *= n % 2 ? base : 1;
        result = y < 0 ? 1 / result : result;
    } else if (base != 1 || y != y) {
        result = exp(y * log(base));
    }
    return odd ? with_sign(result, x) : result;
}

#define IN_FLOAT(name) float name##f(float x) { return (float)name(x); }
IN_FLOAT(log1p) IN_FLOAT(expm1) IN_FLOAT(sinh) IN_FLOAT(cosh) IN_FLOAT(tanh) IN_FLOAT(asinh)
IN_FLOAT(acosh) IN_FLOAT(atanh) IN_FLOAT(asin) IN_FLOAT(acos) IN_FLOAT(atan) IN_FLOAT(erf)
float powf(float x, float y) { return (float)pow(x, y); }

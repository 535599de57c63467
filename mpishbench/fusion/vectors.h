// The vector operations that activations spend their time in, inlined. They keep ATen's infinities and NaNs, but give
// up its last bits, and `exp` rounds what is below 2⁻¹²⁵ to zero. With AVX-512, comparisons stay in mask registers.
namespace fusion {

template <class V> C10_ALWAYS_INLINE auto exp(const V& x) { return V::blendv(x, x.exp_u20(), x == x); }
template <class V> C10_ALWAYS_INLINE auto expm1(const V& x) { return x.expm1(); }
template <class V> C10_ALWAYS_INLINE auto log(const V& x) { return x.log(); }
template <class V> C10_ALWAYS_INLINE auto log1p(const V& x) { return x.log1p(); }
template <class A, class B> C10_ALWAYS_INLINE auto pow(const A& a, const B& b) { return a.pow(b); }
template <class A, class B> C10_ALWAYS_INLINE auto maximum(const A& a, const B& b) { return at::vec::maximum(a, b); }
template <class A, class B> C10_ALWAYS_INLINE auto minimum(const A& a, const B& b) { return at::vec::minimum(a, b); }
template <class A, class B> C10_ALWAYS_INLINE auto lt(const A& a, const B& b) { return a < b; }
template <class A, class B> C10_ALWAYS_INLINE auto le(const A& a, const B& b) { return a <= b; }
template <class A, class B> C10_ALWAYS_INLINE auto gt(const A& a, const B& b) { return a > b; }
template <class A, class B> C10_ALWAYS_INLINE auto ge(const A& a, const B& b) { return a >= b; }
template <class A, class B, class M> C10_ALWAYS_INLINE auto blend(const A& no, const B& yes, const M& mask) {
  return B::blendv(no, yes, mask);
}

// Into the second level of the cache. It is only a hint, so the address may lie beyond the tensor.
C10_ALWAYS_INLINE void prefetch(const void* address) {
#ifdef __GNUC__
  __builtin_prefetch(address, 0, 2);
#endif
}

using Floats = at::vec::Vectorized<float>;

// exp(r) for |r| up to ln(2) / 2, times `gain`. This is the polynomial of ATen's `exp_u20`.
C10_ALWAYS_INLINE Floats exp_near_zero(const Floats& r, float gain) {
  Floats sum = at::vec::fmadd(r, Floats(gain * 0.00828929059f), Floats(gain * 0.0418978221f));
  sum = at::vec::fmadd(r, sum, Floats(gain * 0.166676521f));
  sum = at::vec::fmadd(r, sum, Floats(gain * 0.499991506f));
  sum = at::vec::fmadd(r, sum, Floats(gain * 0.999999701f));
  return at::vec::fmadd(r, sum, Floats(gain));
}

#if (defined(CPU_CAPABILITY_AVX512) || defined(CPU_CAPABILITY_AVX2)) && defined(__GNUC__)
// The compiler's own vectors, whose operators work at either width.
typedef int Ints __attribute__((vector_size(sizeof(Floats))));
typedef float Reals __attribute__((vector_size(sizeof(Floats))));

#ifdef CPU_CAPABILITY_AVX512
C10_ALWAYS_INLINE Floats lt(const Floats& a, const Floats& b) { return (__m512)(__m512(a) < __m512(b)); }
C10_ALWAYS_INLINE Floats le(const Floats& a, const Floats& b) { return (__m512)(__m512(a) <= __m512(b)); }
C10_ALWAYS_INLINE Floats gt(const Floats& a, const Floats& b) { return (__m512)(__m512(a) > __m512(b)); }
C10_ALWAYS_INLINE Floats ge(const Floats& a, const Floats& b) { return (__m512)(__m512(a) >= __m512(b)); }

C10_ALWAYS_INLINE Floats blend(const Floats& no, const Floats& yes, const at::vec::VecMask<float, 1>& mask) {
  return (Ints)__m512(Floats(mask)) != 0 ? __m512(yes) : __m512(no);
}

// The instructions return their second operand if either is NaN, and the mask covers the first.
C10_ALWAYS_INLINE Floats maximum(const Floats& a, const Floats& b) {
  return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a);
}
C10_ALWAYS_INLINE Floats minimum(const Floats& a, const Floats& b) {
  return _mm512_mask_min_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a);
}

// exp(x) = 2^n exp(r)
C10_ALWAYS_INLINE Floats exp(const Floats& x) {
  const __m512 capped = _mm512_min_ps(_mm512_set1_ps(88.7228394f), x);
  const __m512 nearest = _mm512_fmadd_ps(capped, _mm512_set1_ps(1.44269502f), _mm512_set1_ps(0.5f));
  const __m512 n = _mm512_roundscale_ps(nearest, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  const __m512 r = _mm512_fnmadd_ps(n, _mm512_set1_ps(0.693147182f), capped);
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(n, _mm512_set1_ps(-126.0f), _CMP_NLE_UQ), exp_near_zero(r, 1), n);
}

#else
// The instructions return their second operand if either is NaN. Where `b` is a constant, its test folds away.
C10_ALWAYS_INLINE Floats or_nan(__m256 x, __m256 b) { return (__m256)((__v8si)x | (b != b)); }
C10_ALWAYS_INLINE Floats maximum(const Floats& a, const Floats& b) { return or_nan(_mm256_max_ps(b, a), b); }
C10_ALWAYS_INLINE Floats minimum(const Floats& a, const Floats& b) { return or_nan(_mm256_min_ps(b, a), b); }

// exp(x) = 2^(n-1) · 2 exp(r). Adding `rounder` leaves the exponent field of 2^(n-1) in the lowest bits.
C10_ALWAYS_INLINE Floats exp(const Floats& x) {
  const __m256 capped = _mm256_max_ps(_mm256_set1_ps(-87.3365479f), _mm256_min_ps(_mm256_set1_ps(88.7228394f), x));
  const __m256 rounder = _mm256_set1_ps(0x1.8p23f + 126);
  const __m256 rounded = _mm256_fmadd_ps(capped, _mm256_set1_ps(1.44269502f), rounder);
  const __m256 r = _mm256_fnmadd_ps(_mm256_sub_ps(rounded, rounder), _mm256_set1_ps(0.693147182f), capped);
  return _mm256_mul_ps(exp_near_zero(r, 2), (__m256)_mm256_slli_epi32((__m256i)rounded, 23));
}
#endif

// Near zero the closed form cancels, and the series takes over.
C10_ALWAYS_INLINE Floats expm1(const Floats& input) {
  const Reals x = input, square = x * x;
  const Reals rest = 1.f / 2 + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120 + x * (1.f / 720))));
  return square < 1.f / 16 ? x + square * rest : Reals(exp(input)) - 1;
}

// ln(u) = n·ln(2) + 2·artanh((m − 1) / (m + 1)), where u = 2^n·m and m is within √2 of 1.
C10_ALWAYS_INLINE Reals log_of_normal(Reals u, Reals u_less_one) {
  const Ints n = ((Ints)u - 0x3f3504f3) >> 23;  // the bits of √½
  const Reals m_less_one = n == 0 ? u_less_one : (Reals)((Ints)u - n * (1 << 23)) - 1;
  const Reals s = m_less_one / (m_less_one + 2), square = s * s;
  const Reals series = s * (2 + square * (2.f / 3 + square * (2.f / 5 + square * (2.f / 7))));
  const Reals finite = __builtin_convertvector(n, Reals) * 0.693147182f + series;
  return u > 0 ? (u < INFINITY ? finite : u) : (u == 0 ? -INFINITY : NAN);
}

C10_ALWAYS_INLINE Floats log1p(const Floats& x) { return log_of_normal(Reals(x) + 1, x); }

C10_ALWAYS_INLINE Floats log(const Floats& input) {
  const Reals x = input;
  const Ints is_subnormal = x < 0x1p-126f;
  const Reals u = is_subnormal ? x * 0x1p23f : x;
  return log_of_normal(u, u - 1) - (is_subnormal ? 23 * 0.693147182f : 0.f);
}

// |x|^p = exp(p·ln|x|). A negative x takes only a whole p, and keeps its sign if p is odd.
C10_ALWAYS_INLINE Floats pow(const Floats& base, const Floats& power) {
  const Reals x = base, p = power, size = base.abs(), half = p / 2;
  const Reals exponent = (p == 0) | (size == 1) ? 0.f : p * Reals(log(Floats(size)));
  const Reals value = exp(Floats(exponent));
  const Ints is_whole = p == Reals(power.floor()), is_even = half == Reals(Floats(half).floor());
  const Reals with_sign = ((Ints)x < 0) & is_whole & ~is_even ? -value : value;
  const Reals general = (x < 0) & (size < INFINITY) & ~is_whole ? NAN : with_sign;
  return p == 1 ? x : p == 2 ? x * x : general;  // trained powers start there, where a formula may have ties
}
#endif

}  // namespace fusion

struct Operands {
  int count;
  const float *x, *y;
  float scale;
  float *out;
};

struct alignas(64) Tiled {
  unsigned long long map[16];
  float *out;
};

- binary: main
  name: func_1000
  signature: int func_1000(const unsigned char *p, int n)
  source: |
    int func_1000(const unsigned char *p, int n) {
      int sum = 0;
      while (n-- > 0) sum = (sum << 1) ^ *p++;
      return sum;
    }

- binary: main
  name: func_1040
  signature: int func_1040(int a, int low, int high)
  source: |
    int func_1040(int a, int low, int high) {
      if (a < low) return low;
      return a > high ? high : a;
    }

- binary: main
  name: func_1080
  signature: int func_1080(unsigned a)
  source: |
    int func_1080(unsigned a) {
      int bits = 0;
      for (; a; a >>= 1) bits += a & 1;
      return bits;
    }

- binary: main
  name: func_10c0
  signature: unsigned func_10c0(unsigned a, unsigned b)
  source: |
    unsigned func_10c0(unsigned a, unsigned b) {
      while (b) { unsigned rest = a % b; a = b; b = rest; }
      return a;
    }

- binary: main
  name: func_1100
  signature: int func_1100(const short *p, int n, int wanted)
  source: |
    int func_1100(const short *p, int n, int wanted) {
      for (int i = 0; i < n; i++) if (p[i] == wanted) return i;
      return -1;
    }

- binary: main
  name: func_1140
  signature: void func_1140(int *p, int n)
  source: |
    void func_1140(int *p, int n) {
      for (int i = 0, j = n - 1; i < j; i++, j--) { int t = p[i]; p[i] = p[j]; p[j] = t; }
    }

- binary: main
  name: func_1180
  signature: int func_1180(int a)
  source: |
    int func_1180(int a) {
      return a / 10 * 16 + a % 10;
    }

- binary: main
  name: func_11c0
  signature: int func_11c0(const char *s)
  source: |
    int func_11c0(const char *s) {
      int n = 0;
      while (*s >= '0' && *s <= '9') n = n * 10 + (*s++ - '0');
      return n;
    }

- binary: main
  name: func_1200
  signature: unsigned func_1200(unsigned *state)
  source: |
    unsigned func_1200(unsigned *state) {
      *state = *state * 1103515245u + 12345;
      return *state >> 16 & 32767;
    }

- binary: main
  name: func_1240
  signature: int func_1240(int year)
  source: |
    int func_1240(int year) {
      return year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    }

- binary: main
  name: func_1280
  signature: int func_1280(const int *p, int n, int wanted)
  source: &func_1280 |
    int func_1280(const int *p, int n, int wanted) {
      int low = 0;
      while (low < n) { int middle = (low + n) / 2; if (p[middle] < wanted) low = middle + 1; else n = middle; }
      return low;
    }
  left_on_disk: *func_1280

- binary: main
  name: func_12c0
  signature: unsigned func_12c0(unsigned crc, unsigned char byte)
  source: &func_12c0 |
    unsigned func_12c0(unsigned crc, unsigned char byte) {
      crc ^= byte;
      for (int round = 0; round < 8; round++) crc = crc & 1 ? crc >> 1 ^ 0xa001 : crc >> 1;
      return crc;
    }
  left_on_disk: *func_12c0

- binary: overlay
  name: func_1000
  signature: void func_1000(short *p, int step)
  source: |
    void func_1000(short *p, int step) {
      int next = p[1] + step;
      if (next > 255) { next = 255; p[0] |= 4; }
      p[1] = next;
    }

- binary: overlay
  name: func_1040
  signature: int func_1040(const int *p, int n)
  source: |
    int func_1040(const int *p, int n) {
      int best = 0;
      for (int i = 1; i < n; i++) if (p[i] > p[best]) best = i;
      return best;
    }

- binary: overlay
  name: func_1080
  signature: unsigned func_1080(unsigned r, unsigned g, unsigned b)
  source: |
    unsigned func_1080(unsigned r, unsigned g, unsigned b) {
      return (r >> 3 & 31) | (g >> 3 & 31) << 5 | (b >> 3 & 31) << 10;
    }

- binary: overlay
  name: func_10c0
  signature: int func_10c0(int x, int y)
  source: |
    int func_10c0(int x, int y) {
      if (x < 0) x = -x;
      if (y < 0) y = -y;
      return x > y ? x + y / 2 : y + x / 2;
    }

- binary: overlay
  name: func_1100
  signature: void func_1100(unsigned char *flags, int index, int on)
  source: |
    void func_1100(unsigned char *flags, int index, int on) {
      if (on) flags[index >> 3] |= 1 << (index & 7);
      else flags[index >> 3] &= ~(1 << (index & 7));
    }

- binary: overlay
  name: func_1140
  signature: int func_1140(int from, int to, int step)
  source: |
    int func_1140(int from, int to, int step) {
      if (from < to) return from + step > to ? to : from + step;
      return from - step < to ? to : from - step;
    }

- binary: overlay
  name: func_2000
  signature: int func_2000(int *p, int n)
  source: |
    int func_2000(int *p, int n) {
      int kept = 0;
      for (int i = 0; i < n; i++) if (p[i]) p[kept++] = p[i];
      return kept;
    }

- binary: overlay
  name: func_2040
  signature: int func_2040(int base, unsigned power)
  source: |
    int func_2040(int base, unsigned power) {
      int result = 1;
      for (; power; power >>= 1, base *= base) if (power & 1) result *= base;
      return result;
    }

- binary: overlay
  name: func_2080
  signature: int func_2080(const char *a, const char *b)
  source: |
    int func_2080(const char *a, const char *b) {
      int n = 0;
      while (a[n] && (a[n] | 32) == (b[n] | 32)) n++;
      return n;
    }

- binary: overlay
  name: func_20c0
  signature: int func_20c0(unsigned char *ring, int value)
  source: |
    int func_20c0(unsigned char *ring, int value) {
      int next = (ring[0] + 1) % 12;
      if (next == ring[1]) return 0;
      ring[2 + next] = value;
      ring[0] = next;
      return 1;
    }

- binary: overlay
  name: func_2100
  signature: void func_2100(short *p, int n, short value)
  source: &func_2100 |
    void func_2100(short *p, int n, short value) {
      for (; n > 0 && p[n - 1] > value; n--) p[n] = p[n - 1];
      p[n] = value;
    }
  left_on_disk: *func_2100

- binary: overlay
  name: func_2140
  signature: unsigned func_2140(unsigned a)
  source: &func_2140 |
    unsigned func_2140(unsigned a) {
      unsigned root = 0;
      for (unsigned bit = 1u << 15; bit; bit >>= 1) if ((root | bit) * (root | bit) <= a) root |= bit;
      return root;
    }
  left_on_disk: *func_2140

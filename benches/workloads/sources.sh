#!/bin/sh
# Writes a C program of 8 files, each with 6 system headers and 12 small functions.
set -eu
awk 'BEGIN {
  split("errno stdint stdio stdlib string unistd", headers)
  for (file = 0; file < 8; file++) {
    name = "unit" file ".c"
    for (header = 1; header <= 6; header++) printf "#include <%s.h>\n", headers[header] > name
    for (each = 0; each < 12; each++) {
      printf "uint64_t f%d_%d(const char *text) {\n  uint64_t sum = %d;\n", file, each, each > name
      printf "  for (size_t i = 0; i < strlen(text); i++) {\n" > name
      printf "    sum = sum * %d + (text[i] ^ i);\n", 31 + 2 * each > name
      printf "    if (sum %% %d == 0) fprintf(stderr, \"%%zu %%d\", i, errno);\n", 97 + file > name
      printf "  }\n  return sum;\n}\n" > name
    }
  }
  print "int main(void) { return 0; }" > name
}'
cat >Makefile <<'MAKE'
CFLAGS = -O2
unit0: $(patsubst %.c,%.o,$(wildcard *.c))
MAKE

/* Calls a driver's own nir_eval_const_opcode, for each request on standard input.
 * usage: fold LIBRARY OFFSET old|new */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void Old(unsigned op, uint64_t *out, unsigned count, unsigned bits, uint64_t **in, unsigned mode);
typedef void New(unsigned op, uint64_t *out, uint16_t *poison, unsigned count, unsigned bits, uint64_t **in, unsigned mode);

int main(int argc, char **argv) {
  struct link_map *map;
  void *library = argc == 4 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) return 2;
  uintptr_t function = map->l_addr + strtoull(argv[2], NULL, 16);

  struct { uint64_t op, components, bits, operands; } request;
  while (fread(&request, sizeof request, 1, stdin) == 1) {
    uint64_t values[16][16], *in[16], out[16] = {0};
    uint16_t poison = 0;
    if (fread(values, sizeof values[0], request.operands, stdin) != request.operands) return 2;
    for (int operand = 0; operand < 16; operand++) in[operand] = values[operand];
    if (strcmp(argv[3], "new")) ((Old *)function)(request.op, out, request.components, request.bits, in, 0);
    else ((New *)function)(request.op, out, &poison, request.components, request.bits, in, 0);
    fwrite(out, sizeof out, 1, stdout);
  }
}

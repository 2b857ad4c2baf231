/* One layer of a mixture of experts, in which expert e multiplies a token by e + 1.
 *
 *   cc moe.c $(pkg-config --cflags --libs tutti) -o moe
 *   tutti run -n 3 -- ./moe
 */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/moe.h>

enum { EXPERTS = 8, TOP_K = 2, TOKENS = 5, HIDDEN = 16, CAPACITY = 256 };

static void check(tutti_status status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(EXIT_FAILURE);
}

static void run_experts(const tutti_routing_info* info, float rows[][HIDDEN]) {
  for (int local = 0; local < info->local_experts; ++local) {
    const int64_t first = info->expert_offsets[local];
    for (int64_t row = first; row < first + info->expert_counts[local]; ++row) {
      for (int i = 0; i < HIDDEN; ++i) rows[row][i] *= (float)(info->first_expert + local + 1);
    }
  }
}

int main(void) {
  tutti_comm* comm = NULL;
  check(tutti_comm_init(&comm));
  const int rank = tutti_comm_rank(comm);

  /* A real router computes these from the tokens. */
  int64_t choices[TOKENS][TOP_K];
  float weights[TOKENS][TOP_K];
  float tokens[TOKENS][HIDDEN];
  for (int token = 0; token < TOKENS; ++token) {
    for (int k = 0; k < TOP_K; ++k) {
      choices[token][k] = (rank + token + 3 * k) % EXPERTS;
      weights[token][k] = 1.0F / TOP_K;
    }
    for (int i = 0; i < HIDDEN; ++i) tokens[token][i] = 1;
  }

  const tutti_routing_options options = {
      .struct_size = sizeof options, .experts = EXPERTS, .top_k = TOP_K, .capacity = CAPACITY};
  tutti_routing* routing = NULL;
  check(tutti_routing_create(comm, &options, choices[0], TOKENS, &routing));

  static float rows[CAPACITY][HIDDEN];
  const tutti_moe_call there = {.struct_size = sizeof there,
                                .in = tokens,
                                .out = rows,
                                .hidden = HIDDEN,
                                .dtype = TUTTI_FLOAT32};
  check(tutti_dispatch(routing, &there, NULL));
  run_experts(tutti_routing_describe(routing), rows);
  const tutti_moe_call back = {.struct_size = sizeof back,
                               .in = rows,
                               .out = tokens,
                               .hidden = HIDDEN,
                               .dtype = TUTTI_FLOAT32,
                               .flags = TUTTI_MOE_WEIGHTED,
                               .weights = weights[0]};
  check(tutti_combine(routing, &back, NULL));

  printf("rank %d: token 0 went to experts %d and %d, and became %g\n", rank, (int)choices[0][0],
         (int)choices[0][1], tokens[0][0]);
  check(tutti_routing_destroy(routing));
  check(tutti_comm_destroy(comm));
  return EXIT_SUCCESS;
}

/* Sums a vector across the ranks of a job.
 *
 *   cc all_reduce.c $(pkg-config --cflags --libs tutti) -o all_reduce
 *   tutti run -n 4 -- ./all_reduce
 */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

enum { COUNT = 10000 };

static void check(tutti_status status) {
  if (status == TUTTI_OK) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  tutti_comm* comm = NULL;
  check(tutti_comm_init(&comm));
  const int rank = tutti_comm_rank(comm);
  const int size = tutti_comm_size(comm);

  float data[COUNT];
  for (int i = 0; i < COUNT; ++i) data[i] = (float)(i + rank);
  check(tutti_all_reduce(comm, data, data, COUNT, TUTTI_FLOAT32, TUTTI_SUM, NULL));

  const int sum_of_ranks = size * (size - 1) / 2;
  int wrong = 0;
  for (int i = 0; i < COUNT; ++i) wrong += data[i] != (float)(i * size + sum_of_ranks);
  printf("rank %d of %d: %d of %d sums are right\n", rank, size, COUNT - wrong, COUNT);

  check(tutti_comm_destroy(comm));
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
